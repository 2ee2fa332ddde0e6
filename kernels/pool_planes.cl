// Global pooling of planes that are not very large.

#include "pool_join.cl"

#if LANES > 1
// A work-item reduces `each` whole planes, one by one. y: [planes].
kernel void pool_planes(global const input_t *x, global float *y, int planes, int cells, int each) {
    const int first = get_global_id(0) * each, whole = cells / LANES * LANES;
    for (int plane = first; plane < MIN(first + each, planes); plane++) {
        const floatv last = load_within(x, plane * cells + whole, planes * cells);
        floatv all = JOIN(LANE_NUMBERS < cells - whole ? last : NEUTRAL, (floatv)(NEUTRAL)), other = NEUTRAL;
#pragma unroll 2
        for (int cell = 0; cell < whole; cell += LANES) {  // taking turns, so that no sum waits for the last
            const floatv v = load_lanes(x + plane * cells + cell), joined = JOIN(v, other);
            other = all;
            all = joined;
        }
        all = JOIN(all, other);
        y[plane] = AVERAGE ? sum_of_lanes(all) / cells : most_float(all);
    }
}
#else
// A team of `each` neighbouring work-items reduces a plane, so that their reads lie together. y: [planes].
kernel void pool_planes_shared(global const input_t *x, global float *y, int planes, int cells, int each) {
    local float parts[GROUP];
    const int team = MIN(each, ITEMS), teams = ITEMS / team, mate = ITEM % team;
    for (int first = get_group_id(0) * teams; first < planes; first += get_num_groups(0) * teams) {
        const int plane = first + ITEM / team;
        const bool has_plane = ITEM < teams * team && plane < planes;
        const int own = has_plane ? cells : 0, in_fours = cells % 4 ? 0 : own;  // wide reads, where they are aligned
        float4 four = NEUTRAL;
#pragma unroll 4
        for (int cell = 4 * mate; cell < in_fours; cell += 4 * team) {
            const float4 v = load4_aligned(x + plane * cells + cell);
            four = JOIN(v, four);
        }
        const float2 two = JOIN(four.lo, four.hi);
        float all = JOIN(two.x, two.y);
#pragma unroll 4
        for (int cell = in_fours + mate; cell < own; cell += team) {
            const float v = load(x, plane * cells + cell);
            all = JOIN(v, all);
        }
        parts[ITEM] = all;
        sync_group();
        for (int other = 1; has_plane && !mate && other < team; other++) all = JOIN(parts[ITEM + other], all);
        if (has_plane && !mate) y[plane] = AVERAGE ? all / cells : all;
        sync_group();
    }
}
#endif
