// Piles up plain arrays. A work-item takes RUNS * LANES of the `count` boxes. A NaN threshold is none.
// boxes: [count, 4]. scores, classes, angles: [count]; the last two may be null.

#include "pile.cl"

kernel void pile_listing(global const float *boxes, global const float *scores, global const int *classes,
                         global const float *angles, global Candidate *pile, global Tally *tallies,
                         int count, float score_threshold) {
    const int begin = get_global_id(0) * RUNS * LANES, end = MIN(begin + RUNS * LANES, count);
    Candidate passing[LANES];
    for (int run = begin; run < end; run += LANES) {
        int found = 0;
        for (int i = run; i < MIN(run + LANES, end); i++) {
            const float angle = angles ? angles[i] : 0.0f;
            const Candidate listed = {vload4(i, boxes), angle, scores[i], classes ? classes[i] : 0, i};
            if (listed.score <= score_threshold) continue;
            if (is_sound(listed)) passing[found++] = listed;
            else atomic_inc(&tallies->dropped);
        }
        const int first = atomic_add(&tallies->found, found);  // the pile has room for all
        for (int i = 0; i < found; i++) pile[first + i] = passing[i];
    }
}
