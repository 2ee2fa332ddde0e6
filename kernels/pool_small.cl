// Pooling with small windows, on a GPU.

#include "pool_join.cl"

#define TALL 4

// The first of equals wins, -infinity included, and never NaN.
INLINE void take_if_larger(float v, int cell, float *top, int *index) {
    const bool wins = v > *top || (v == *top && *index < 0);
    *top = wins ? v : *top;
    *index = wins ? cell : *index;
}

// For windows of at most 3 by 3 that all touch the map. A work-item takes TALL outputs of one column.
// A place outside a window is moved into it, so that no read waits for a branch. An average leaves those out.
// It alone can be built to find INDICES too, which are as in `pool.cl`.
kernel void pool_small(global const input_t *restrict x, global float *restrict y, global int *restrict indices,
                       int planes, int height, int width, int out_height, int out_width, int kernel_height,
                       int kernel_width, int stride_y, int stride_x, int pad_top, int pad_left, int pad_bottom,
                       int pad_right, int count_include_pad, int tensor_index) {
    const uint at = get_global_id(0), parts = ceil_div(out_height, TALL), line = at / out_width, plane = line / parts;
    if (plane >= planes) return;
    const int column = at - line * out_width, first = (line - plane * parts) * TALL;
    const int left = column * stride_x - pad_left;
    const int3 wanted = left + (int3)(0, 1, 2);
    const int3 across = clamp(wanted, (int3)0, (int3)(MIN(left + kernel_width, width) - 1));
    x += plane * height * width;
    float all[TALL];
    int index[TALL];
#pragma unroll
    for (int i = 0; i < TALL; i++) {
        const int top = min(first + i, out_height - 1) * stride_y - pad_top;
        all[i] = NEUTRAL;
        index[i] = -1;
#pragma unroll
        for (int k = 0; k < 3; k++) {
            const int down = clamp(top + k, 0, MIN(top + kernel_height, height) - 1);
            global const input_t *row = x + down * width;
            float3 v = (float3)(load(row, across.s0), load(row, across.s1), load(row, across.s2));
#if AVERAGE
            v = across == wanted ? v : 0.0f;
            all[i] += down == top + k ? v.s0 + v.s1 + v.s2 : 0.0f;
#elif INDICES
            take_if_larger(v.s0, down * width + across.s0, all + i, index + i);
            take_if_larger(v.s1, down * width + across.s1, all + i, index + i);
            take_if_larger(v.s2, down * width + across.s2, all + i, index + i);
#else
            all[i] = fmax(fmax(all[i], v.s0), fmax(v.s1, v.s2));
#endif
        }
        const int counted_rows = COUNTED(top, kernel_height, height, pad_bottom);
        if (AVERAGE) all[i] /= counted_rows * COUNTED(left, kernel_width, width, pad_right);
    }
#pragma unroll
    for (int i = 0; i < TALL && first + i < out_height; i++) {
        const int output = (plane * out_height + first + i) * out_width + column;
        y[output] = all[i];
        if (INDICES) indices[output] = index[i] + (tensor_index && index[i] >= 0 ? plane * height * width : 0);
    }
}
