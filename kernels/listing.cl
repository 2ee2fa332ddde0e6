// Piles up plain arrays. A work-item takes one of `count` boxes. A NaN threshold is none.
// boxes: [count, 4]. scores, classes, angles: [count]; the last two may be null.

#include "pile.cl"

kernel void pile_listing(global const float *boxes, global const float *scores, global const int *classes,
                         global const float *angles, global Candidate *pile, global Tally *tallies, int capacity,
                         int count, float score_threshold) {
    const int i = get_global_id(0);
    if (i >= count || scores[i] <= score_threshold) return;
    const Candidate listed = {vload4(i, boxes), angles ? angles[i] : 0.0f, scores[i], classes ? classes[i] : 0, i};
    add_if_sound(pile_of(pile, tallies, capacity, 0), listed);
}
