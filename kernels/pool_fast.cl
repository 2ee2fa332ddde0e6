// Faster ways to the commonest pooling: NCHW, built for the AVERAGE or the maximum.
// `pool.cl` does all the rest. NaN never wins a maximum.
// x: [planes, height, width]. y: [planes, out_height, out_width].

#include "common_lanes.cl"

#if AVERAGE
#define NEUTRAL 0.0f
#define JOIN PLUS
#else
#define NEUTRAL (-INFINITY)
#define JOIN MAX
#endif

// What an average is divided by, along one axis of windows that begin at `start`. A macro, for an int or a floatv.
#define COUNTED(start, window, size, pad_after) \
    (MIN((start) + (window), (size) + (count_include_pad ? pad_after : 0)) - \
     MAX(start, count_include_pad ? INT_MIN : 0))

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

// Both ways to take a band join the rows of each window, and then the columns. A group takes `band` rows of the output,
// counted on through the planes. tile: [band, pitch], each row a padded row of the input, and some room after it.
#if LANES > 1
typedef struct {
    int height, width, stride_x;
} Window;

typedef struct {
    int planes, height, width, out_height, out_width, stride_y, pad_top, pad_left, pad_bottom, pad_right;
    int first, rows, pitch;  // of the band
} Band;

// Whole vectors are written past the end of a row, wherever a later write will cover them.
INLINE void join_rows(global const input_t *x, local float *tile, local float *counted_rows, Band b, Window window,
                      int count_include_pad, bool is_small) {
    const int count = b.planes * b.height * b.width, gap = b.pitch - b.width;
    for (int i = 0; i < b.pad_left; i++) tile[i] = NEUTRAL;
    for (int row = 0, plane = b.first / b.out_height, own = b.first % b.out_height; row < b.rows; row++) {
        const int top = own * b.stride_y - b.pad_top;
        const int begin = (plane * b.height + MIN(MAX(top, 0), b.height)) * b.width;
        const int end = (plane * b.height + MIN(MAX(top + window.height, 0), b.height)) * b.width;
        const bool is_whole = is_small && end - begin == window.height * b.width && end + LANES <= count;
        local float *line = tile + row * b.pitch + b.pad_left;
#pragma unroll 1
        for (int column = 0; is_whole && column < b.width; column += LANES) {
            floatv all = NEUTRAL;
#pragma unroll
            for (int k = 0; k < 3; k++)
                if (k < window.height) all = JOIN(load_lanes(x + begin + k * b.width + column), all);
            write_lanes(all, line + column);
        }
#pragma unroll 1
        for (int column = 0; !is_whole && column < b.width; column += LANES) {
            floatv all = NEUTRAL;
#pragma unroll 1
            for (int at = begin + column; at < end + column; at += b.width) {
                const floatv v = load_within(x, at, count);
                all = JOIN(v, all);
            }
            write_lanes(all, line + column);
        }
#pragma unroll 1
        for (int i = 0; i < gap; i += LANES) write_lanes((floatv)(NEUTRAL), line + b.width + i);
        if (AVERAGE) counted_rows[row] = MAX(COUNTED(top, window.height, b.height, b.pad_bottom), 1);
        if (++own == b.out_height) own = 0, plane++;
    }
}

INLINE void join_columns(local const float *tile, local const float *counted_rows, global float *y, Band b,
                         Window window, int count_include_pad) {
    for (int column = (b.out_width - 1) / LANES * LANES; column >= 0; column -= LANES) {
        const floatv lefts = to_floatv(LANE_NUMBERS + column) * window.stride_x - b.pad_left;
        const floatv counted = MAX(COUNTED(lefts, window.width, b.width, b.pad_right), 1.0f);
        for (int row = 0; row < b.rows; row++) {
            local const float *line = tile + row * b.pitch + column * window.stride_x;
            floatv all = read_lanes(line), second = window.stride_x == 2 ? read_lanes(line + LANES) : NEUTRAL;
            for (int at = 1; at < window.width; at++) {
                all = JOIN(read_lanes(line + at), all);
                if (window.stride_x == 2) second = JOIN(read_lanes(line + at + LANES), second);
            }
            if (window.stride_x == 2) all = (floatv)(all.even, second.even);
            if (AVERAGE) all /= counted * counted_rows[row];
            store_run(all, y + row * b.out_width + column, (b.rows - row) * b.out_width - column);
        }
    }
}

// For a stride above 2. The window at every place is joined, in the tile itself, and the wanted ones are picked out.
INLINE void join_far_columns(local float *tile, local const float *counted_rows, global float *y, Band b,
                             Window window, int count_include_pad) {
    for (int i = 0; i < b.rows * b.pitch; i += LANES) {
        floatv all = read_lanes(tile + i);
        for (int at = 1; at < window.width; at++) all = JOIN(read_lanes(tile + i + at), all);
        write_lanes(all, tile + i);
    }
    for (int column = 0; column < b.out_width; column++) {
        const int left = column * window.stride_x;
        const float counted = MAX(COUNTED(left - b.pad_left, window.width, b.width, b.pad_right), 1);
        for (int row = 0; row < b.rows; row++)
            y[row * b.out_width + column] = tile[row * b.pitch + left] / (AVERAGE ? counted * counted_rows[row] : 1.0f);
    }
}

// The commonest windows get loops of their own, which the compiler unrolls.
kernel void pool_band(global const input_t *x, global float *y, local float *tile, int planes, int height, int width,
                      int out_height, int out_width, int kernel_height, int kernel_width, int stride_y, int stride_x,
                      int pad_top, int pad_left, int pad_bottom, int pad_right, int count_include_pad, int band,
                      int pitch) {
    const int first = get_group_id(0) * band, rows = MIN(band, planes * out_height - first);
    const Band b = {planes,   height,     width,     out_height, out_width, stride_y, pad_top,
                    pad_left, pad_bottom, pad_right, first,      rows,      pitch};
    local float *counted_rows = tile + (band + 1) * pitch + 3 * LANES;
#define POOL(tall, wide, stride, is_small, join_across)                           \
    {                                                                             \
        const Window window = {tall, wide, stride};                               \
        join_rows(x, tile, counted_rows, b, window, count_include_pad, is_small); \
        join_across(tile, counted_rows, y, b, window, count_include_pad);         \
    }
    y += first * out_width;
    const int side = kernel_height == kernel_width ? kernel_width : 0;
    if (side == 2 && stride_x == 2) POOL(2, 2, 2, true, join_columns)
    else if (side == 3 && stride_x == 2) POOL(3, 3, 2, true, join_columns)
    else if (side == 3 && stride_x == 1) POOL(3, 3, 1, true, join_columns)
    else if (stride_x == 2) POOL(kernel_height, kernel_width, 2, false, join_columns)
    else if (stride_x == 1) POOL(kernel_height, kernel_width, 1, false, join_columns)
    else POOL(kernel_height, kernel_width, stride_x, false, join_far_columns)
}
#else
// A work-item takes a few places in a row at once, `steps` apart. One past the row's end moves back inside it.
#define PLACES 4
#define FOR_PLACES(k) _Pragma("unroll") for (int k = 0; k < PLACES; k++)
#define COLUMN(steps, width) MIN(step + k * (steps), (width) - 1)
#define IS_NEW(steps, width) (step + k * (steps) < (width))

kernel void pool_band_shared(global const input_t *x, global float *y, local float *tile, int planes, int height,
                             int width, int out_height, int out_width, int kernel_height, int kernel_width,
                             int stride_y, int stride_x, int pad_top, int pad_left, int pad_bottom, int pad_right,
                             int count_include_pad, int band, int pitch) {
    const int first = get_group_id(0) * band, rows = MIN(band, planes * out_height - first);
    FOR_EACH(i, 0, rows * pitch) tile[i] = NEUTRAL;
    sync_group();
    const int steps = ceil_div(width, PLACES), out_steps = ceil_div(out_width, PLACES);
    float all[PLACES];
    FOR_EACH_2D(row, rows, step, steps) {
        const int plane = (first + row) / out_height, top = (first + row - plane * out_height) * stride_y - pad_top;
        FOR_PLACES(k) all[k] = NEUTRAL;
#pragma unroll 1
        for (int at = MAX(top, 0); at < MIN(top + kernel_height, height); at++) FOR_PLACES(k) {
            const float v = load(x, (plane * height + at) * width + COLUMN(steps, width));
            all[k] = JOIN(v, all[k]);
        }
        FOR_PLACES(k) if (IS_NEW(steps, width)) tile[row * pitch + pad_left + COLUMN(steps, width)] = all[k];
    }
    sync_group();
    FOR_EACH_2D(row, rows, step, out_steps) {
        FOR_PLACES(k) all[k] = NEUTRAL;
#pragma unroll 1
        for (int at = 0; at < kernel_width; at++) FOR_PLACES(k) {
            const float v = tile[row * pitch + at + COLUMN(out_steps, out_width) * stride_x];
            all[k] = JOIN(v, all[k]);
        }
        const int top = (first + row) % out_height * stride_y - pad_top;
        FOR_PLACES(k) if (IS_NEW(out_steps, out_width)) {
            const int column = COLUMN(out_steps, out_width), left = column * stride_x - pad_left;
            const int across = COUNTED(left, kernel_width, width, pad_right);
            const int down = COUNTED(top, kernel_height, height, pad_bottom);
            y[(first + row) * out_width + column] = all[k] / (AVERAGE ? (float)MAX(down, 1) * MAX(across, 1) : 1.0f);
        }
    }
}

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
#endif
