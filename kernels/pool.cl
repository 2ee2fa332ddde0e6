// Max and average pooling.
// x is [planes / pack, height, width, pack]: pack is 4 in the nc4hw4 layout and 1 in NCHW. y and indices
// are laid out alike; indices is null unless wanted. With `tensor_index`, indices count from the start of
// the NCHW tensor instead of the plane.

#include "common_lanes.cl"

INLINE int plane_start(int plane, int cells, int pack) { return plane / pack * cells * pack + plane % pack; }

// Returns a plane's number in NCHW order, or -1 for a spare lane.
INLINE int nchw_plane(int plane, int pack, int batch, int channels) {
    if (pack == 1) return plane;
    const int block = plane / pack, channel = block / batch * pack + plane % pack;
    return channel < channels ? block % batch * channels + channel : -1;
}

// A group takes `span` outputs of one plane, and a work-item one window at a time.
kernel void pool_windows(global const input_t *x, global float *y, global int *indices, int batch,
                         int channels, int pack, int height, int width, int out_height, int out_width,
                         int kernel_height, int kernel_width, int stride_y, int stride_x, int pad_top,
                         int pad_left, int pad_bottom, int pad_right, int average, int count_include_pad,
                         int tensor_index, int span) {
    const int outputs = out_height * out_width, spans = ceil_div(outputs, span);
    const int plane = get_group_id(0) / spans, begin = get_group_id(0) % spans * span;
    const int number = nchw_plane(plane, pack, batch, channels);
    const int first_output = plane_start(plane, outputs, pack);
    x += plane_start(plane, height * width, pack);

    FOR_EACH(output, begin, min(begin + span, outputs)) {
        const int top = output / out_width * stride_y - pad_top;
        const int left = output % out_width * stride_x - pad_left;
        const int y0 = max(top, 0), y1 = min(top + kernel_height, height);
        const int x0 = max(left, 0), x1 = min(left + kernel_width, width);
        float result = 0.0f;
        int index = 0;
        if (number >= 0 && !average) {
            result = -INFINITY;
            index = -1;
            // Backwards, so that >= lets the first of equals win, -infinity included, and never NaN.
            for (int row = y1 - 1; row >= y0; row--)
                for (int cell = row * width + x1 - 1; cell >= row * width + x0; cell--) {
                    const float v = load(x, cell * pack);
                    index = v >= result ? cell : index;
                    result = v >= result ? v : result;
                }
            if (tensor_index && index >= 0) index += number * height * width;
        } else if (number >= 0 && y0 < y1 && x0 < x1) {
            for (int row = y0; row < y1; row++) {
                float sum = 0.0f;
                for (int column = x0; column < x1; column++) sum += load(x, (row * width + column) * pack);
                result += sum;
            }
            const int rows = count_include_pad ? min(kernel_height, height + pad_bottom - top) : y1 - y0;
            const int columns = count_include_pad ? min(kernel_width, width + pad_right - left) : x1 - x0;
            result /= (float)rows * columns;
        }
        y[first_output + output * pack] = result;
        if (indices) indices[first_output + output * pack] = index;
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
