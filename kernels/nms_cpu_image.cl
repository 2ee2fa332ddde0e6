// NMS of one image on one core: its runs one after another, and its best candidates first.

#include "nms_cpu_tree.cl"

#define SAMPLES 256

// Returns a score that about `wanted` of the candidates reach, or -infinity if that is a good part of them.
INLINE float score_of_best(ClassSegment all, long wanted) {
    if (METHOD > FAST || all.size < 2 * SAMPLES || 3 * wanted > all.size) return -INFINITY;
    for (int i = 0; i < SAMPLES; i++) all.keys[i] = make_key(0, all.candidates, i * (long)all.size / SAMPLES);
    sort_keys(all.keys, all.survivors, SAMPLES);
    return member(all, wanted * SAMPLES / all.size + 1)->score;
}

// Runs NMS on the candidates that reach a score, and returns how many do.
INLINE int suppress_from(float least_score, ClassSegment all, global Node *nodes, global Shape *shapes, Rule rule) {
    const bool needs_order = all.size > rule.pre_nms_top_k;  // of scores, within each run
    int count = all.tally->kept = 0;
    for (int slot = 0; slot < all.size; slot++)
        if (all.candidates[slot].score >= least_score)
            all.keys[count++] = rival_key(all.candidates, slot, rule, needs_order);
    if (needs_order) sort_keys(all.keys, all.survivors, count);
    else if (rule.class_aware) sort_by_upper_half(all.keys, all.survivors, count);
    for (int begin = 0, end; begin < count; begin = end) {
        end = run_end(all.keys, begin, count);
        const int size = MIN(end - begin, rule.pre_nms_top_k);
        const ClassSegment run = {all.candidates, all.tally, all.keys + begin, all.survivors, size};
        suppress_run(run, all.survivors + begin, nodes, shapes, rule);
    }
    return count;
}

// Runs NMS on one image. Unless it is soft, a box's fate depends only on better boxes. So if the best few candidates
// leave `max_detections` survivors, the others need not be looked at.
INLINE void suppress_image(ClassSegment all, global Node *nodes, global Shape *shapes, Rule rule) {
    for (long wanted = 2L * rule.max_detections;;) {
        const int count = suppress_from(score_of_best(all, wanted), all, nodes, shapes, rule);
        const bool has_seen_all = count == all.size || (!rule.class_aware && count >= rule.pre_nms_top_k);
        if (has_seen_all || all.tally->kept >= rule.max_detections) return;
        wanted = 2L * MAX(count, wanted) * rule.max_detections / MAX(all.tally->kept, 1);
        wanted = MIN(wanted, all.size);
    }
}
