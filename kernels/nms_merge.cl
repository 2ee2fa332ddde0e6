// The second pass of merging and weighted NMS, after hard NMS has chosen the boxes to `keep`, best first.
// boxes: [count, 4]. members: [kept], a link to each kept box's first member. next_member: [count].
// A link is a row plus 1, and 0 ends a list.

#include "nms_merge_tree.cl"

// A work-item makes one kept box a member of its own group. is_kept: [count], zeros.
// groups: [count], the place in `keep` of each row's group, or -1.
kernel void merge_start(global const int *keep, global int *is_kept, global int *members, global int *next_member,
                        global int *groups, int kept) {
    const int place = get_global_id(0);
    if (place >= kept) return;
    const int row = keep[place];
    is_kept[row] = 1;
    groups[row] = place;
    members[place] = row + 1;
    next_member[row] = 0;
}

// A work-item gives its row, unless that is kept, to the best kept box of its class that is too close to it.
kernel void merge_groups(global const float *boxes, global const float *scores, global const int *classes,
                         global const int *is_kept, global const Node *nodes, global int *members,
                         global int *next_member, global int *groups, int count, int root, float iou_threshold,
                         float pixel_offset) {
    const int row = get_global_id(0);
    if (row >= count || is_kept[row]) return;
    const Query query = {vload4(row, boxes), classes[row], iou_threshold, pixel_offset};
    const Candidate candidate = {query.box, 0.0f, scores[row]};
    const int place = is_finite(candidate) ? suppressor_of(query, nodes, root) : -1;
    groups[row] = place;
    if (place >= 0) next_member[row] = atomic_xchg(members + place, row + 1);
}

// A work-item puts a box round one kept box's members. merged: [kept, 4].
kernel void merge_boxes(global const float *boxes, global const int *keep, global const int *members,
                        global const int *next_member, global float *merged, int kept) {
    const int place = get_global_id(0);
    if (place >= kept) return;
    float4 around = vload4(keep[place], boxes);
    for (int link = members[place]; link; link = next_member[link - 1]) {
        const float4 box = vload4(link - 1, boxes);
        around = (float4)(MIN(around.lo, box.lo), MAX(around.hi, box.hi));
    }
    vstore4(around, place, merged);
}

// Adds to a sum in x, and keeps in y what rounding lost. Members come in any order, which must not show in the result.
INLINE float2 add_exactly(float2 sum, float term) {
    const float total = sum.x + term, taken = total - sum.x;
    const float lost = (sum.x - (total - taken)) + (term - taken);
    return (float2)(total, sum.y + lost);
}
INLINE float total_of(float2 sum) { return sum.y == sum.y ? sum.x + sum.y : sum.x; }  // y is NaN after an infinity

// A work-item averages one column over one kept box's members, by their scores.
// rows: [count, columns], each a box and any values that are blended with it. blended: [kept, columns].
kernel void merge_means(global const float *rows, global const float *scores, global const int *keep,
                        global const int *members, global const int *next_member, global float *blended, int kept,
                        int columns) {
    const int at = get_global_id(0), place = at / columns, column = at % columns;
    if (place >= kept) return;
    float2 sum = 0.0f, weight = 0.0f;
    for (int link = members[place]; link; link = next_member[link - 1]) {
        const float score = scores[link - 1];
        if (!(score > 0.0f)) continue;
        sum = add_exactly(sum, score * rows[(link - 1) * columns + column]);
        weight = add_exactly(weight, score);
    }
    blended[at] = weight.x > 0.0f ? total_of(sum) / total_of(weight) : rows[keep[place] * columns + column];
}
