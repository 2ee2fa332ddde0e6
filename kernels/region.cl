// The YOLO region layer's activations, and the rows of boxes that `yolo_decode` makes of them.
// Channel a * entries + e is entry e of anchor a; entries = coords + 1 + classes.

#include "common_lanes.cl"

#define KEPT_CLASSES (LANES > 1 ? 128 : 1)  // whose exponentials a softmax keeps, rather than find them twice

INLINE bool is_size(int entry, int coords) { return entry >= 2 && entry < coords; }

#if LANES > 1
#define BLOCK 16

// Writes the sigmoid of x[begin, end). It takes two loops for each block: in one, a CPU would mostly wait for results.
LARGE void write_sigmoids(global const input_t *x, global float *y, int begin, int end) {
    for (; begin + BLOCK * LANES <= end; begin += BLOCK * LANES) {
        floatv powers[BLOCK];
        for (int i = 0; i < BLOCK; i++) powers[i] = exp_lanes(-load_lanes(x + begin + i * LANES));
        for (int i = 0; i < BLOCK; i++) write_lanes(sigmoid_from(powers[i]), y + begin + i * LANES);
    }
    FOR_EACH_RUN(at, begin, end) store_run(sigmoid_lanes(load_run(x + at, 1, end - at, 0.0f)), y + at, end - at);
}

// Logistic mode on NCHW input, where no value depends on another. x, y: [anchors of all images, entries * cells].
// A group takes `span` values of one anchor.
kernel void region_planes(global const input_t *x, global float *y, int cells, int entries, int coords, int span) {
    const int length = entries * cells, spans = ceil_div(length, span), first = get_group_id(0) / spans * length;
    const int begin = get_group_id(0) % spans * span, end = MIN(begin + span, length);
    const int sizes = MAX(begin, 2 * cells), sizes_end = MIN(end, coords * cells);
    x += first, y += first;
    write_sigmoids(x, y, begin, MIN(end, sizes));
    FOR_EACH_RUN(at, sizes, sizes_end) store_run(load_run(x + at, 1, sizes_end - at, 0.0f), y + at, sizes_end - at);
    write_sigmoids(x, y, MAX(begin, sizes_end), end);
}
#else
// The same for GPUs, which reach their bandwidth only with wide reads. A work-item takes four of the `count` values.
kernel void region_fours(global const input_t *x, global float *y, int count, int cells, int entries, int coords) {
    const uint at = 4 * get_global_id(0), length = entries * cells;
    if (at >= count) return;
    const bool is_whole = at + 4 <= count;
    const uint4 wanted = at + (uint4)(0, 1, 2, 3), own = min(wanted, (uint4)(count - 1));
    const float4 v = is_whole ? load4_aligned(x + at) : (float4)(load(x, own.x), load(x, own.y), load(x, own.z), 0.0f);
    const float4 activated = (float4)(sigmoid_lanes(v.x), sigmoid_lanes(v.y), sigmoid_lanes(v.z), sigmoid_lanes(v.w));
    uint4 places = at % length + (uint4)(0, 1, 2, 3);
    places = places >= length ? places - length : places;
    const float4 result = places >= (uint)(2 * cells) && places < (uint)(coords * cells) ? v : activated;
    if (is_whole) *(global float4 *)(y + at) = result;
    else for (int i = 0; at + i < count; i++) y[at + i] = i == 0 ? result.x : i == 1 ? result.y : result.z;
}
#endif

// Either mode and layout. A work-item takes every entry of one anchor, at RUNS runs of LANES cells.
// x: [batch] images, whose channels lie `channel_step` apart and cells `cell_step`.
// y: [batch, num_anchors * entries, cells].
kernel void region_cells(global const input_t *x, global float *y, int batch, int num_anchors, int cells,
                         int entries, int coords, int softmax, int channel_step, int cell_step) {
    const int parts = ceil_div(cells, RUNS * LANES), block = get_global_id(0) / parts;
    const int begin = get_global_id(0) % parts * RUNS * LANES, end = MIN(begin + RUNS * LANES, cells);
    if (block >= batch * num_anchors) return;
    const int anchor = block % num_anchors, first_joint = softmax ? coords + 1 : entries;
    x += (block - anchor) * entries * cells + anchor * entries * channel_step;
    y += block * entries * cells;
#define ENTRY(e) load_run(x + cell * cell_step + (e) * channel_step, cell_step, count, 0.0f)

    for (int next = begin; next < end; next += LANES) {
        const int cell = MAX(MIN(next, end - LANES), begin), count = end - cell;  // the last run overlaps, to be whole
        for (int e = 0; e < first_joint; e++) {
            const floatv v = ENTRY(e);
            store_run(is_size(e, coords) ? v : sigmoid_lanes(v), y + e * cells + cell, count);
        }
        floatv top = -INFINITY, sum = 0.0f, raised[KEPT_CLASSES];
        for (int e = first_joint; e < entries; e++) {
            const floatv v = ENTRY(e);
            top = MAX(v, top);
        }
        for (int e = first_joint; e < entries; e++) sum += raised[MIN(e, KEPT_CLASSES - 1)] = exp_lanes(ENTRY(e) - top);
        const floatv share = 1.0f / sum;
        for (int e = first_joint; e < entries; e++) {
            const floatv v = e < KEPT_CLASSES - 1 ? raised[e] : exp_lanes(ENTRY(e) - top);
            store_run(v * share, y + e * cells + cell, count);
        }
    }
}

// A work-item writes one row of (cx, cy, w, h, objectness, class scores).
// t: [batch, num_anchors, entries, height, width], activated. anchors: [num_anchors] sizes, in fractions.
// y: [batch, height, width, num_anchors, entries].
kernel void yolo_decode(global const float *t, global const float2 *anchors, global float *y, int batch,
                        int num_anchors, int height, int width, int entries, float scale_xy) {
    const int row = get_global_id(0), cells = height * width;
    if (row >= batch * cells * num_anchors) return;
    const int anchor = row % num_anchors, cell = row / num_anchors % cells, image = row / num_anchors / cells;
    t += (image * num_anchors + anchor) * entries * cells + cell;
    y += row * entries;
    y[0] = (cell % width + (t[0] - 0.5f) * scale_xy + 0.5f) / width;
    y[1] = (cell / width + (t[cells] - 0.5f) * scale_xy + 0.5f) / height;
    y[2] = exp(t[2 * cells]) * anchors[anchor].x;
    y[3] = exp(t[3 * cells]) * anchors[anchor].y;
    const float objectness = y[4] = t[4 * cells];
    for (int e = 5; e < entries; e++) y[e] = objectness * t[e * cells];
}
