// Max and average pooling.
// x is [planes / pack, height, width, pack]: pack is 4 in the nc4hw4 layout and 1 in NCHW. y and indices
// are laid out alike; indices is null unless wanted. With `tensor_index`, indices count from the start of
// the NCHW tensor instead of the plane.

#include "pool_join.cl"

INLINE int plane_start(int plane, int cells, int pack) { return plane / pack * cells * pack + plane % pack; }

// Returns a plane's number in NCHW order, or -1 for a spare lane.
INLINE int nchw_plane(int plane, int pack, int batch, int channels) {
    if (pack == 1) return plane;
    const int block = plane / pack, channel = block / batch * pack + plane % pack;
    return channel < channels ? block % batch * channels + channel : -1;
}

// Stores the first `count` lanes, `step` apart.
#define STORE_APART(type, v, p, step, count)                          \
    if (step == 1 && count == LANES) {                                \
        write_lanes(v, p);                                            \
    } else {                                                          \
        type lanes[LANES];                                            \
        write_lanes(v, lanes);                                        \
        for (int i = 0; i < count; i++) (p)[i * step] = lanes[i]; \
    }

// A group takes `span` runs of one plane, and a work-item one run at a time: LANES windows that are side by side.
kernel void pool_windows(global const input_t *x, global float *y, global int *indices, int batch, int channels,
                         int planes, int pack, int height, int width, int out_height, int out_width,
                         int kernel_height, int kernel_width, int stride_y, int stride_x, int pad_top,
                         int pad_left, int pad_bottom, int pad_right, int count_include_pad,
                         int tensor_index, int span) {
    const int row_runs = ceil_div(out_width, LANES), runs = out_height * row_runs, spans = ceil_div(runs, span);
    const int plane = get_group_id(0) / spans, begin = get_group_id(0) % spans * span;
    const int number = nchw_plane(plane, pack, batch, channels), first_input = plane_start(plane, height * width, pack);
    const int first_output = plane_start(plane, out_height * out_width, pack);
    const int values = planes * height * width, stride = SIDE ? STRIDE : stride_x;
#define CELLS(row, k) load_inside(x, first_input + ((row) * width + left + (k)) * pack, stride * pack, values)
#define IS_INSIDE(k) ((lefts >= -(k)) & (lefts < width - (k)))

    FOR_EACH(run, begin, min(begin + span, runs)) {
        const int out_row = run / row_runs, column = (run - out_row * row_runs) * LANES;
        const int count = MIN(out_width - column, LANES), output = first_output + (out_row * out_width + column) * pack;
        const int top = out_row * stride_y - pad_top, left = column * stride_x - pad_left;
        const intv lefts = left + LANE_NUMBERS * stride_x;
        const int y0 = max(top, 0), y1 = min(top + kernel_height, height);
        const int k0 = max(-left - (count - 1) * stride_x, 0), k1 = min(kernel_width, width - left);
        floatv result = 0.0f;
        intv index = 0;
        if (number >= 0 && !AVERAGE) {
            result = -INFINITY;
            index = -1;
            // Backwards, so that >= lets the first of equals win, -infinity included, and never NaN.
            for (int row = y1 - 1; row >= y0; row--)
                FOR_WINDOW(back, 0, k1 - k0) {
                    const int k = (SIDE ? SIDE : k1) - 1 - back;
                    const floatv v = CELLS(row, k);
                    const intv wins = (v >= result) & IS_INSIDE(k);
                    index = wins ? lefts + (row * width + k) : index;
                    result = wins ? v : result;
                }
            if (tensor_index) index = index >= 0 ? index + number * height * width : index;
        } else if (number >= 0 && y0 < y1) {
            for (int row = y0; row < y1; row++) {
                floatv sum = 0.0f;
                for (int k = k0; k < k1; k++) sum += IS_INSIDE(k) ? CELLS(row, k) : 0.0f;
                result += sum;
            }
            const int rows = COUNTED(top, kernel_height, height, pad_bottom);
            result /= (float)rows * to_floatv(MAX(COUNTED(lefts, kernel_width, width, pad_right), 1));
        }
        STORE_APART(float, result, y + output, pack, count)
        if (INDICES) STORE_APART(int, index, indices + output, pack, count)
    }
}

// A group reduces one plane to its mean. y: [planes].
kernel void pool_global_average(global const input_t *x, global float *y, int batch, int channels, int pack,
                                int cells) {
    local float shared[GROUP];
    const int plane = get_group_id(0);
    x += plane_start(plane, cells, pack);

    // Summing in blocks keeps a large plane's total from swamping each new value.
    const int block = 256 * ITEMS * LANES;
    floatv sums = 0.0f;
    // A GPU reaches its bandwidth only with wide reads.
    const bool in_fours = LANES == 1 && pack == 1 && cells % 4 == 0;
    for (int begin = 0; in_fours && begin < cells / 4; begin += block) {
        const int end = min(begin + block, cells / 4);
        float4 part = 0.0f;
#pragma unroll 4
        FOR_EACH(i, begin, end) part += load4_aligned(x + 4 * i);
        sums += (part.s0 + part.s1) + (part.s2 + part.s3);
    }
    for (int begin = 0; !in_fours && begin < cells; begin += block) {
        const int end = min(begin + block, cells);
        floatv part = 0.0f;
        FOR_EACH_RUN(cell, begin, end) part += load_run(x + cell * pack, pack, end - cell, 0.0f);
        sums += part;
    }
    const float sum = group_sum(sum_of_lanes(sums), shared);
    if (ITEM == 0) y[plane] = nchw_plane(plane, pack, batch, channels) < 0 ? 0.0f : sum / cells;
}

// A group reduces one plane to its first largest cell. y, indices: [planes].
kernel void pool_global_max(global const input_t *x, global float *y, global int *indices, int batch,
                            int channels, int pack, int cells, int tensor_index) {
    local ulong shared[GROUP];
    const int plane = get_group_id(0), number = nchw_plane(plane, pack, batch, channels);
    x += plane_start(plane, cells, pack);

    floatv tops = -INFINITY;
    intv runs = -1;
    FOR_EACH_RUN(cell, 0, cells) {
        const floatv v = load_run(x + cell * pack, pack, cells - cell, NAN);
        const intv better = (v > tops) | ((runs < 0) & (v == v));
        tops = better ? v : tops;
        runs = better ? cell : runs;
    }
    float top[LANES];
    int run[LANES];
    write_lanes(tops, top);
    write_lanes(runs, run);
    ulong best = ULONG_MAX;
    for (int i = 0; i < LANES; i++)
        if (run[i] >= 0) best = min(best, rank_key(top[i], run[i] + i));
    const int index = (int)group_min(best, shared);  // -1 if every cell is NaN

    if (ITEM != 0) return;
    y[plane] = number < 0 ? 0.0f : index < 0 ? -INFINITY : load(x, index * pack);
    if (indices) indices[plane] = number < 0 ? 0 : index + (tensor_index && index >= 0 ? number * cells : 0);
}
