// Keeps the best candidates of each level, each class or each image, before NMS.

#include "nms_candidates.cl"
#include "nms_sort.cl"

// A group takes one image. It sorts the candidates by their scope and then by score, and keeps `count` of each scope.
// level_ends: [levels], the first index past each level but the last. keys: [2, images, capacity].
kernel void keep_best(global Candidate *candidates, global Tally *tallies, global Key *keys,
                      global const uint *level_ends, int images, int capacity, int levels, int by_class, int count) {
    const size_t start = get_group_id(0) * capacity;
    global Tally *tally = tallies + get_group_id(0);
    global Candidate *kept = survivors_of(tallies, images) + start;  // which is free until NMS has run
    const int offered = count_candidates(tally, capacity), size = offered > count ? offered : 0;
    candidates += start;
    keys += start;

    FOR_EACH(slot, 0, size) {
        uint scope = by_class ? candidates[slot].class_id : 0;
        for (int level = 0; level < levels; level++) scope += candidates[slot].index >= level_ends[level];
        keys[slot] = make_key(scope, candidates, slot);
    }
    sort_keys(keys, keys + (size_t)images * capacity, size);
    FOR_EACH(i, 0, size) {
        const bool is_among_best = i < count || run_of(keys[i - count]) != run_of(keys[i]);
        if (is_among_best) kept[atomic_inc(&tally->open)] = candidates[slot_of(keys[i])];
    }
    sync_group();
    const int left = tally->open;
    FOR_EACH(slot, 0, left) candidates[slot] = kept[slot];
    sync_group();
    if (ITEM == 0 && size) {
        tally->cut = size - left;
        tally->found = left;
        tally->open = 0;
    }
}
