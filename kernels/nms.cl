// Non-maximum suppression of a candidate list, built for one METHOD and for ORIENTED boxes or upright ones.
// Memory is linear in the candidates, and the counts come from the tallies, so the host waits for nothing.

#include "nms_suppress.cl"

// A group takes one image: it sorts the candidates into runs of rivals, suppresses in each, ranks the survivors, and
// appends the best of them to those of the other images.
// candidates: [images, capacity]. keys: [2, images, capacity]. room: 7 floats for each slot of the candidate list.
// shapes: [images, capacity], for oriented boxes on a CPU, or null.
// lists: those of `nms_gpu_prefilter.cl` after its `rounds`, or null.
// It also clears the tallies of the next call, which saves that a command.
kernel void nms(global const Rule *given, global Candidate *candidates, global Tally *tallies,
                global Tally *next_tallies, global Key *keys, global float *room, global Shape *shapes,
                global const int *lists, int images, int capacity, int rounds) {
    const Rule rule = fixed_rule(given);
    const size_t start = get_group_id(0) * capacity, plane = (size_t)images * capacity;
    global Tally *tally = tallies + get_group_id(0);
    const int total = count_candidates(tally, capacity);
    ClassSegment all = {candidates + start, tally, keys + start, keys + plane + start, total};
    keys += start;

#if GROUP == 1
    suppress_image(all, (global Node *)(room + 7 * start), shapes + start, rule);
#else
    global const int *states = lists ? lists + (1 + rounds) * plane : 0;
    FOR_EACH(slot, 0, all.size) {
        const int state = states ? states[start + slot] : OPEN;
        if (state == KEPT) all.survivors[atomic_inc(&tally->kept)] = make_key(0, all.candidates, slot);
        if (state == OPEN) keys[states ? atomic_inc(&tally->open) : slot] = rival_key(all.candidates, slot, rule, true);
    }
    sync_group();
    if (states) all.size = tally->open;
    sort_keys(keys, all.survivors + tally->kept, all.size);
#if METHOD <= DIOU
    local Round round;
    const BoxPlanes planes = {room + start, plane};
    suppress_hard(all, planes, rule, &round);
#else
    local SoftScratch scratch;
    local Shape fetched[GROUP];
    for (int begin = 0, end; begin < all.size; begin = end) {
        end = run_end(keys, begin, all.size);
        const int size = MIN(end - begin, rule.pre_nms_top_k);
        const ClassSegment run = {all.candidates, tally, keys + begin, all.survivors, size};
        const BoxPlanes planes = {room + start + begin, plane};
        global Cluster *clusters = (global Cluster *)(room + 6 * plane + start);
        if (METHOD == FAST || METHOD == NONE) suppress_fast(run, planes, rule, fetched);
        else suppress_soft(run, all.survivors + begin, planes, clusters, rule, &scratch);
    }
#endif
#endif

    sync_group();
    const int count = MIN(tally->kept, rule.max_detections);
    sort_keys(all.survivors, keys, tally->kept);
    if (ITEM == 0) {
        const Tally clear = {0};
        next_tallies[get_group_id(0)] = clear;
        if (get_group_id(0) == 0) next_tallies[images] = clear;
        tally->kept = count;
        tally->start = atomic_add(&tallies[images].kept, count);
    }
    sync_group();
    FOR_EACH(i, 0, count) survivors_of(tallies, images)[tally->start + i] = all.candidates[slot_of(all.survivors[i])];
}
