// Pooling over regions of interest.
// x: [images, channels, height, width]. rois: [num_rois, 5], rows of (image, x1, y1, x2, y2).
// y: [num_rois, depth, out_height, out_width].
// The host guarantees that an image is in the batch or -1, and that |coordinate * scale| <= 2^24.

enum { RFCN, TORCHVISION, FAST_RCNN };  // as plans.BinRule

// The cells [lo, hi) of one bin along one axis.
INLINE int2 bin_edges(int rule, float start, float end, float scale, int bin, int bins, int size) {
    if (rule == RFCN) {
        const float a = round(start) * scale, b = (round(end) + 1.0f) * scale;
        const float step = LARGER(b - a, 0.1f) / bins;
        const float2 edges = (float2)(floor(a + bin * step), ceil(a + (bin + 1) * step));
        return convert_int2(clamp(edges, 0.0f, (float)size));
    }
    const long closed = rule == FAST_RCNN;  // whether an ROI includes its last cell
    const long a = round(start * scale), length = max((long)round(end * scale) - a + closed, 1L);
    const long2 edges = a + (long2)(bin * length / bins, ((bin + 1) * length + bins - 1) / bins);
    return convert_int2(clamp(edges, 0L, size - 1L + closed));
}

// A work-item finds the edges of one row or column of bins. Those of a padding ROI are empty.
// edges: [num_rois, out_height + out_width], rows first.
kernel void roi_edges(global const float *rois, global int2 *edges, int num_rois, int height, int width,
                      int out_height, int out_width, float scale, int rule) {
    const int at = get_global_id(0), lines = out_height + out_width, line = at % lines;
    if (at >= num_rois * lines) return;
    rois += at / lines * 5;
    if (rois[0] < 0) edges[at] = 0;
    else if (line < out_height) edges[at] = bin_edges(rule, rois[2], rois[4], scale, line, out_height, height);
    else edges[at] = bin_edges(rule, rois[1], rois[3], scale, line - out_height, out_width, width);
}

// A work-item averages one bin of one channel.
kernel void psroi_average(global const input_t *x, global const float *rois, global const int2 *edges,
                          global float *y, int num_rois, int depth, int height, int width, int out_height,
                          int out_width) {
    const int channels = depth * out_height * out_width;
    // Neighbouring work-items take the same channel of different ROIs, so that they read one plane.
    const int channel = get_global_id(0) / num_rois, roi = get_global_id(0) % num_rois;
    if (channel >= channels) return;
    edges += roi * (out_height + out_width);
    const int2 rows = edges[channel / out_width % out_height], columns = edges[out_height + channel % out_width];
    float sum = 0.0f;
    if (rows.x < rows.y && columns.x < columns.y) {
        x += ((int)rois[roi * 5] * channels + channel) * height * width;
        for (int row = rows.x; row < rows.y; row++) {
            float part = 0.0f;
            for (int column = columns.x; column < columns.y; column++) part += load(x, row * width + column);
            sum += part;
        }
        sum /= (rows.y - rows.x) * (columns.y - columns.x);
    }
    y[roi * channels + channel] = sum;
}

#if LANES > 1
// Sums neighbouring lanes: a's four sums, then b's.
INLINE float8 add_pairs(float8 a, float8 b) { return (float8)(a.even, b.even) + (float8)(a.odd, b.odd); }

// The same for CPUs. A work-item takes one bin of eight depths through every ROI: its eight planes stay in
// the cache, they share each loop's bounds, and a row of the bin is one masked load. Needs width >= 8.
kernel void psroi_average_blocks(global const input_t *x, global const float *rois, global const int2 *edges,
                                 global float *y, int num_rois, int depth, int height, int width,
                                 int out_height, int out_width) {
    const int bins = out_height * out_width, cells = height * width;
    const int bin = get_global_id(0) % bins, first = get_global_id(0) / bins * 8;
    if (first >= depth) return;
    const int count = min(8, depth - first), row_line = bin / out_width, column_line = out_height + bin % out_width;
    int planes[8];
    for (int d = 0; d < 8; d++) planes[d] = ((first + min(d, count - 1)) * bins + bin) * cells;

    for (int roi = 0; roi < num_rois; roi++, edges += out_height + out_width) {
        const int2 rows = edges[row_line], columns = edges[column_line];
        global const input_t *image = x + max((int)rois[roi * 5], 0) * depth * bins * cells;
        float8 sums[8] = {0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
        for (int column = columns.x; column < columns.y; column += 8) {
            const int start = min(column, width - 8);
            const int8 lanes = start + (int8)(0, 1, 2, 3, 4, 5, 6, 7);
            const int8 inside = (lanes >= column) & (lanes < columns.y);
            for (int row = rows.x; row < rows.y; row++)
#pragma unroll
                for (int d = 0; d < 8; d++)
                    sums[d] += as_float8(as_int8(load8(image + planes[d] + row * width + start)) & inside);
        }
        const float8 totals = add_pairs(add_pairs(add_pairs(sums[0], sums[1]), add_pairs(sums[2], sums[3])),
                                        add_pairs(add_pairs(sums[4], sums[5]), add_pairs(sums[6], sums[7])));
        float means[8];
        vstore8(totals / (float)max((rows.y - rows.x) * (columns.y - columns.x), 1), 0, means);
        for (int d = 0; d < count; d++) y[(roi * depth + first + d) * bins + bin] = means[d];
    }
}
#endif

// The map between its cells, at a point inside it.
INLINE float interpolate(global const input_t *plane, int width, float at_y, float at_x) {
    const int top = (int)at_y, left = (int)at_x;
    const float down = at_y - top, across = at_x - left;
    const int bottom = top + (down > 0.0f), right = left + (across > 0.0f);
    const float a = load(plane, top * width + left), b = load(plane, top * width + right);
    const float c = load(plane, bottom * width + left), d = load(plane, bottom * width + right);
    const float upper = a + (b - a) * across, lower = c + (d - c) * across;
    return upper + (lower - upper) * down;
}

// Where sample `at` of `samples` falls along one axis of sub-box `part` of `parts`, in cells.
INLINE float sample_position(float start, float end, int part, int parts, int at, int samples, int size) {
    const float step = (end - start) / parts, a = start + part * step, b = start + (part + 1) * step;
    if (samples == 1) return 0.5f * (a + b) * (size - 1);
    return a * (size - 1) + at * ((b - a) * (size - 1) / (samples - 1));
}

// A work-item averages one output over the bins_y * bins_x sub-boxes. Scaled ROIs are fractions of the map.
kernel void psroi_bilinear(global const input_t *x, global const float *rois, global float *y, int num_rois,
                           int depth, int height, int width, int out_height, int out_width, int bins_y,
                           int bins_x, float scale) {
    const int at = get_global_id(0), samples = out_height * out_width;
    if (at >= num_rois * depth * samples) return;
    const int i = at % samples / out_width, j = at % out_width, d = at / samples % depth;
    rois += at / samples / depth * 5;
    float sum = 0.0f;
    for (int v = 0; v < bins_y && rois[0] >= 0; v++) {
        const float at_y = sample_position(rois[2] * scale, rois[4] * scale, v, bins_y, i, out_height, height);
        for (int u = 0; u < bins_x; u++) {
            const float at_x = sample_position(rois[1] * scale, rois[3] * scale, u, bins_x, j, out_width, width);
            const int plane = (((int)rois[0] * bins_y + v) * bins_x + u) * depth + d;
            if (at_y >= 0 && at_y <= height - 1 && at_x >= 0 && at_x <= width - 1)
                sum += interpolate(x + plane * height * width, width, at_y, at_x);
        }
    }
    y[at] = sum / (bins_y * bins_x);
}

// A work-item finds the largest cell of one bin of one channel. NaN never wins.
kernel void roi_max(global const input_t *x, global const float *rois, global const int2 *edges, global float *y,
                    int num_rois, int depth, int height, int width, int out_height, int out_width) {
    const int at = get_global_id(0), bins = out_height * out_width, roi = at / bins / depth;
    if (roi >= num_rois) return;
    edges += roi * (out_height + out_width);
    const int2 rows = edges[at % bins / out_width], columns = edges[out_height + at % out_width];
    float top = rows.x < rows.y && columns.x < columns.y ? -INFINITY : 0.0f;
    x += (max((int)rois[roi * 5], 0) * depth + at / bins % depth) * height * width;
    for (int row = rows.x; row < rows.y; row++)
        for (int column = columns.x; column < columns.y; column++) top = LARGER(load(x, row * width + column), top);
    y[at] = top;
}

typedef struct {  // one bin of roi_align along one axis
    float start, length;
    int samples;
    int first, stop;  // the samples that may fall on the map, so that a vast ROI costs no more than the map
} Samples;

INLINE Samples samples_of(float from, float to, int bin, int bins, int size, int aligned, int sampling_ratio) {
    const float length = (aligned ? to - from : LARGER(to - from, 1.0f)) / bins;
    Samples s = {from - (aligned ? 0.5f : 0.0f) + bin * length, length, sampling_ratio, 0, sampling_ratio};
    if (sampling_ratio) return s;
    s.samples = LARGER(ceil(length), 0.0f);
    s.stop = s.samples;
    if (s.samples > size) {
        const float spacing = length / s.samples;
        s.first = clamp((-1.0f - s.start) / spacing - 16.0f, 0.0f, (float)s.samples);
        s.stop = clamp((size - s.start) / spacing + 16.0f, 0.0f, (float)s.samples);
    }
    return s;
}

INLINE float sample_at(Samples s, int t) { return s.start + (t + 0.5f) * s.length / s.samples; }

// A work-item averages the samples of one bin of one channel.
kernel void roi_align(global const input_t *x, global const float *rois, global float *y, int num_rois, int depth,
                      int height, int width, int out_height, int out_width, float scale, int aligned,
                      int sampling_ratio) {
    const int at = get_global_id(0), bins = out_height * out_width, roi = at / bins / depth;
    if (roi >= num_rois) return;
    const int image = rois[roi * 5];
    const float4 box = vload4(0, rois + roi * 5 + 1) * scale;
    const Samples down = samples_of(box.s1, box.s3, at % bins / out_width, out_height, height, aligned, sampling_ratio);
    const Samples across = samples_of(box.s0, box.s2, at % out_width, out_width, width, aligned, sampling_ratio);
    x += (max(image, 0) * depth + at / bins % depth) * height * width;
    float sum = 0.0f;
    for (int i = down.first; image >= 0 && i < down.stop; i++) {
        const float at_y = sample_at(down, i);
        float part = 0.0f;
        for (int j = across.first; at_y >= -1.0f && at_y <= height && j < across.stop; j++) {
            const float at_x = sample_at(across, j);
            if (at_x >= -1.0f && at_x <= width)
                part += interpolate(x, width, clamp(at_y, 0.0f, height - 1.0f), clamp(at_x, 0.0f, width - 1.0f));
        }
        sum += part;
    }
    y[at] = sum / LARGER((float)down.samples * across.samples, 1.0f);
}
