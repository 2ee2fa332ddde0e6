// Soft NMS by a whole work-group. It chooses one box at a time, as the reference does, and lowers the scores near it.
//
// The boxes are sorted by place and cut into clusters. Each cluster has the bounds of its boxes and the best of them,
// so a choice updates only the clusters that it touches.

#define CLUSTER MAX(GROUP, 16)  // boxes. With fewer than 8, the clusters would not fit in one plane

typedef struct {  // of scalars, because its memory is aligned only for floats
    float bounds[4];
    uint rank, index;  // the halves of the best box's `rank_key`
    int best;          // that box's place in the run
    int touched;       // an entry in the list of the clusters that the last choice touched
} Cluster;

typedef struct {
    ulong keys[GROUP];
    int chosen, touched;
} SoftScratch;

INLINE bool touches(float4 a, float4 b) { return !(a.s0 > b.s2 || b.s0 > a.s2 || a.s1 > b.s3 || b.s1 > a.s3); }

// Returns a score after a box that is this close has been chosen, or NaN if it falls to the threshold.
INLINE float lowered(float score, float closeness, Rule rule) {
    if (rule.method == LINEAR && too_close(closeness, rule)) score *= 1.0f - closeness;
    if (rule.method == GAUSSIAN && closeness > 0.0f) score *= exp(-closeness * closeness / rule.sigma);
    return score <= rule.score_threshold ? NAN : score;
}

// Lowers one cluster's scores by the `chosen` box, if that is not -1, and notes the cluster's best box.
INLINE void update_cluster(ClassSegment run, BoxPlanes shapes, global float *scores, global Cluster *clusters,
                           int number, int chosen, Rule rule, local ulong *shared) {
    const Shape last = read_shape(shapes, MAX(chosen, 0));
    ulong key = ULONG_MAX;
    int best = -1;
    FOR_EACH(i, number * CLUSTER, MIN((number + 1) * CLUSTER, run.size)) {
        float score = scores[i];
        if (i == chosen) {
            member(run, i)->score = score;
            add_survivor(run, i);
            scores[i] = score = NAN;
        } else if (chosen >= 0 && !isnan(score)) {
            scores[i] = score = lowered(score, overlap(last, read_shape(shapes, i), rule), rule);
        }
        const ulong own = isnan(score) ? ULONG_MAX : rank_key(score, member(run, i)->index);
        if (own < key) key = own, best = i;
    }
    const ulong winner = group_min(key, shared);
    if (winner == ULONG_MAX ? ITEM == 0 : key == winner) {
        clusters[number].rank = winner >> 32;
        clusters[number].index = (uint)winner;
        clusters[number].best = best;
    }
}

// Returns the place of the best box that is left, or -1.
INLINE int best_of_clusters(global const Cluster *clusters, int count, local SoftScratch *scratch) {
    sync_group();
    ulong key = ULONG_MAX;
    int best = -1;
    FOR_EACH(number, 0, count) {
        const ulong own = (ulong)clusters[number].rank << 32 | clusters[number].index;
        if (own < key) key = own, best = clusters[number].best;
    }
    const ulong winner = group_min(key, scratch->keys);
    if (winner == ULONG_MAX ? ITEM == 0 : key == winner) scratch->chosen = best, scratch->touched = 0;
    sync_group();
    return scratch->chosen;
}

// Runs soft NMS. The scores lie in a sixth plane after the `shapes`, with NaN for chosen and discarded boxes.
INLINE void suppress_soft(ClassSegment run, global Key *spare, BoxPlanes shapes, global Cluster *clusters, Rule rule,
                          local SoftScratch *scratch) {
    const int count = ceil_div(run.size, CLUSTER);
    global float *scores = shapes.first + 5 * shapes.plane;
    if (run.size > MAX(CLUSTER, SIZE_SAMPLE)) sort_by_place(run, spare, rule);
    FOR_EACH(i, 0, run.size) {
        write_shape(shapes, i, shape_of(member(run, i), rule));
        scores[i] = member(run, i)->score;
    }
    sync_group();
    FOR_EACH(number, 0, count) {
        float4 bounds = (float4)(INFINITY, INFINITY, -INFINITY, -INFINITY);
        for (int i = number * CLUSTER; count > 1 && i < MIN((number + 1) * CLUSTER, run.size); i++) {
            const float4 reach = reach_of(read_shape(shapes, i), rule);
            bounds = (float4)(MIN(reach.lo, bounds.lo), MAX(reach.hi, bounds.hi));
        }
        vstore4(bounds, 0, clusters[number].bounds);
        clusters[number].touched = number;
    }
    if (ITEM == 0) scratch->touched = count;

    for (int kept = 0, chosen = -1;; kept++) {
        sync_group();
        for (int i = 0, touched = scratch->touched; i < touched; i++)
            update_cluster(run, shapes, scores, clusters, clusters[i].touched, chosen, rule, scratch->keys);
        chosen = best_of_clusters(clusters, count, scratch);
        if (chosen < 0 || kept == rule.max_detections) break;
        const float4 reach = reach_of(read_shape(shapes, chosen), rule);
        FOR_EACH(number, 0, count)
            if (number == chosen / CLUSTER || touches(reach, vload4(0, clusters[number].bounds)))
                clusters[atomic_inc(&scratch->touched)].touched = number;
    }
}
