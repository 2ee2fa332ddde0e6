// Collects plain arrays. A work-item takes a stretch of the `count` boxes. A NaN threshold is none.
// boxes: [count, 4]. scores, classes, angles: [count]; the last two may be null.

#include "nms_candidates.cl"

kernel void list_candidates(global const float *boxes, global const float *scores, global const int *classes,
                         global const float *angles, global Candidate *candidates, global Tally *tallies,
                         int capacity, int count, float score_threshold) {
    const Stretch own = my_stretch(1, count);
    CandidateWriter part;
    open_writer(&part, candidates, tallies, capacity, 0);
    for (int i = own.begin; i < own.end; i++) {
        const Candidate listed = {vload4(i, boxes), angles ? angles[i] : 0.0f, scores[i], classes ? classes[i] : 0, i};
        if (!(listed.score <= score_threshold)) add_if_finite(&part, listed);
    }
    flush_writer(&part);
}
