// Pooling over regions of interest, built for one MODE.
// x: [images, channels, height, width]. rois: [num_rois, 5], rows of (image, x1, y1, x2, y2).
// y: [num_rois, depth, out_height, out_width].
// The host guarantees that an image is in the batch or -1, and that |coordinate * scale| <= 2^24.
//
// PACK depths share each loop and its arithmetic. If TILED, a group first lays their planes side by side in local
// memory, so that a cell of all of them is one read.

enum { PSROI_AVERAGE, PSROI_BILINEAR, ROI_MAX, ROI_ALIGN };
enum { HAS_EDGES = (MODE == PSROI_AVERAGE) | (MODE == ROI_MAX) };
enum { RFCN, TORCHVISION, FAST_RCNN };  // as plans.BinRule

#if LANES > 1
#define PACK 16
typedef float16 Pack;
#define read_pack(p) vload16(0, p)
#define write_pack(v, p) vstore16(v, 0, p)
#else
#define PACK 4
typedef float4 Pack;
#define read_pack(p) vload4(0, p)
#define write_pack(v, p) vstore4(v, 0, p)
#endif

typedef struct {
    global const input_t *first;
    local const Pack *tile;
    int plane_step, count;  // of the depths that exist; the others repeat the last
    int height, width;
} Maps;

INLINE Pack gather_cell(Maps maps, int cell) {
    float depths[PACK];
#pragma unroll
    for (int d = 0; d < PACK; d++) depths[d] = load(maps.first, MIN(d, maps.count - 1) * maps.plane_step + cell);
    return read_pack(depths);
}

INLINE Pack cell_at(Maps maps, int cell) { return TILED ? maps.tile[cell] : gather_cell(maps, cell); }

#if LANES > 1
// The three rounds of shuffles are those that x86 has instructions for.
INLINE void transpose(float8 v[8]) {
    float8 pairs[8], fours[8];
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
        const float16 both = (float16)(v[i], v[i + 1]);
        pairs[i] = both.s08194c5d;
        pairs[i + 1] = both.s2a3b6e7f;
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const float16 both = (float16)(pairs[i / 2 * 4 + i % 2], pairs[i / 2 * 4 + i % 2 + 2]);
        fours[2 * i] = both.s018945cd;
        fours[2 * i + 1] = both.s23ab67ef;
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        v[i] = (float8)(fours[i].lo, fours[i + 4].lo);
        v[i + 4] = (float8)(fours[i].hi, fours[i + 4].hi);
    }
}
#endif

INLINE void fill_tile(local Pack *tile, Maps maps) {
    const int cells = maps.height * maps.width, whole = LANES > 1 ? cells / 8 * 8 : 0;
#if LANES > 1
    for (int part = 0; part < 2; part++)
        for (int cell = 0; cell < whole; cell += 8) {
            float8 v[8];
#pragma unroll
            for (int d = 0; d < 8; d++)
                v[d] = load8(maps.first + MIN(part * 8 + d, maps.count - 1) * maps.plane_step + cell);
            transpose(v);
#pragma unroll
            for (int i = 0; i < 8; i++) ((local float8 *)(tile + cell + i))[part] = v[i];
        }
#endif
    FOR_EACH(cell, whole, cells) tile[cell] = gather_cell(maps, cell);
    sync_group();
}

INLINE Pack bin_mean(Maps maps, int2 rows, int2 columns) {
    Pack sum = 0.0f;
    for (int row = rows.x; row < rows.y; row++) {
        Pack part = 0.0f;
#pragma unroll 1
        for (int column = columns.x; column < columns.y; column++) part += cell_at(maps, row * maps.width + column);
        sum += part;
    }
    return sum * (1.0f / MAX((rows.y - rows.x) * (columns.y - columns.x), 1));
}

// NaN never wins.
INLINE Pack bin_max(Maps maps, int2 rows, int2 columns) {
    Pack top = rows.x < rows.y && columns.x < columns.y ? -INFINITY : 0.0f;
    for (int column = columns.x; column < columns.y; column += 2) {
        const int second = MIN(column + 1, columns.y - 1);
#pragma unroll 1
        for (int row = rows.x; row < rows.y; row++) {
            const Pack a = cell_at(maps, row * maps.width + column), b = cell_at(maps, row * maps.width + second);
            top = MAX(a, top);
            top = MAX(b, top);
        }
    }
    return top;
}

// The maps between their cells, at a point inside them.
INLINE Pack interpolate(Maps maps, float at_y, float at_x) {
#pragma OPENCL FP_CONTRACT ON
    const int top = (int)at_y, left = (int)at_x;
    const float down = at_y - top, across = at_x - left;
    const int cell = top * maps.width + left, below = down > 0.0f ? maps.width : 0, beside = across > 0.0f;
    const Pack a = cell_at(maps, cell), b = cell_at(maps, cell + beside);
    const Pack c = cell_at(maps, cell + below), d = cell_at(maps, cell + below + beside);
    const Pack upper = a + (b - a) * across, lower = c + (d - c) * across;
    return upper + (lower - upper) * down;
}

// Where sample `at` of `samples` falls along one axis of sub-box `part` of `parts`, in cells.
INLINE float sample_position(float2 ends, int part, int parts, int at, int samples, int size) {
    const float step = (ends.y - ends.x) / parts, a = ends.x + part * step, b = ends.x + (part + 1) * step;
    if (samples == 1) return 0.5f * (a + b) * (size - 1);
    return a * (size - 1) + at * ((b - a) * (size - 1) / (samples - 1));
}

// The mean over the sub-boxes, whose maps lie `depth` planes apart. The box is in fractions. Pairs are (x, y).
INLINE Pack sub_box_mean(Maps maps, float4 box, int2 bin, int2 bins, int2 parts, int depth) {
    Pack sum = 0.0f;
    for (int v = 0; v < parts.y; v++) {
        const float at_y = sample_position(box.odd, v, parts.y, bin.y, bins.y, maps.height);
        for (int u = 0; u < parts.x; u++) {
            const float at_x = sample_position(box.even, u, parts.x, bin.x, bins.x, maps.width);
            Maps own = maps;
            own.first += (v * parts.x + u) * depth * maps.plane_step;
            if (at_y >= 0 && at_y <= maps.height - 1 && at_x >= 0 && at_x <= maps.width - 1)
                sum += interpolate(own, at_y, at_x);
        }
    }
    return sum / (float)(parts.x * parts.y);
}

typedef struct {  // one bin of roi_align along one axis
    float start, length;
    int samples;
    int first, stop;  // the samples that may fall on the map, so that a vast ROI costs no more than the map
} Samples;

INLINE Samples samples_of(float2 ends, int bin, int bins, int size, int aligned, int sampling_ratio) {
    const float length = (aligned ? ends.y - ends.x : MAX(ends.y - ends.x, 1.0f)) / bins;
    Samples s = {ends.x - (aligned ? 0.5f : 0.0f) + bin * length, length, sampling_ratio, 0, sampling_ratio};
    if (sampling_ratio) return s;
    s.samples = MAX(ceil(length), 0.0f);
    s.stop = s.samples;
    if (s.samples > size) {
        const float spacing = length / s.samples;
        s.first = clamp((-1.0f - s.start) / spacing - 16.0f, 0.0f, (float)s.samples);
        s.stop = clamp((size - s.start) / spacing + 16.0f, 0.0f, (float)s.samples);
    }
    return s;
}

INLINE Pack sample_mean(Maps maps, Samples down, Samples across) {
    const float step_y = down.length / down.samples, step_x = across.length / across.samples;
    Pack sum = 0.0f;
    for (int i = down.first; i < down.stop; i++) {
        const float at_y = down.start + (i + 0.5f) * step_y, on_y = MIN(MAX(at_y, 0.0f), maps.height - 1.0f);
        Pack part = 0.0f;
        for (int j = across.first; at_y >= -1.0f && at_y <= maps.height && j < across.stop; j++) {
            const float at_x = across.start + (j + 0.5f) * step_x, on_x = MIN(MAX(at_x, 0.0f), maps.width - 1.0f);
            if (at_x >= -1.0f && at_x <= maps.width) part += interpolate(maps, on_y, on_x);
        }
        sum += part;
    }
    return sum * (1.0f / MAX((float)down.samples * across.samples, 1.0f));
}

// The cells [lo, hi) of one bin along one axis.
INLINE int2 bin_edges(int rule, float start, float end, float scale, int bin, int bins, int size) {
    if (rule == RFCN) {
        const float a = round(start) * scale, b = (round(end) + 1.0f) * scale;
        const float step = MAX(b - a, 0.1f) / bins;
        const float2 edges = (float2)(floor(a + bin * step), ceil(a + (bin + 1) * step));
        return convert_int2(clamp(edges, 0.0f, (float)size));
    }
    const long closed = rule == FAST_RCNN;  // whether an ROI includes its last cell
    const long a = round(start * scale), length = max((long)round(end * scale) - a + closed, 1L);
    const long2 edges = a + (long2)(bin * length / bins, ((bin + 1) * length + bins - 1) / bins);
    return convert_int2(clamp(edges, (long2)0, (long2)(size - 1 + closed)));
}

// A group lists one image's ROIs, with padding as the first image's, and finds the edges of their bins.
// order: [num_rois]. parts: [images], each one's span of `order`. edges: [out_height + out_width, num_rois], likewise.
kernel void roi_list(global const float *rois, global int *order, global int2 *parts, global int2 *edges, int num_rois,
                     int height, int width, int out_height, int out_width, float scale, int rule) {
    local int earlier, own;
    const int image = get_group_id(0);
    if (ITEM == 0) earlier = own = 0;
    sync_group();
    int count = 0;
    FOR_EACH(roi, 0, num_rois) count += MAX(rois[roi * 5], 0.0f) < image;
    atomic_add(&earlier, count);
    sync_group();
    FOR_EACH(roi, 0, num_rois)
        if (MAX(rois[roi * 5], 0.0f) == image) order[earlier + atomic_inc(&own)] = roi;
    sync_group();
    if (ITEM == 0) parts[image] = (int2)(earlier, own);
    FOR_EACH_2D(line, HAS_EDGES ? out_height + out_width : 0, i, own) {
        global const float *roi = rois + order[earlier + i] * 5;
        int2 found = line < out_height ? bin_edges(rule, roi[2], roi[4], scale, line, out_height, height)
                                       : bin_edges(rule, roi[1], roi[3], scale, line - out_height, out_width, width);
        edges[line * num_rois + earlier + i] = roi[0] < 0 ? 0 : found;
    }
}

// A group takes PACK depths of one image, for one of `shares` parts of its ROIs: every bin, or in PSROI_AVERAGE,
// where each bin has its own maps, just one. A work-item takes one bin of one ROI at a time.
kernel void roi_pool(global const input_t *x, global const float *rois, global const int *order,
                     global const int2 *parts, global const int2 *edges, global float *y, local Pack *tile,
                     int num_rois, int depth, int height, int width, int out_height, int out_width, float scale,
                     int bins_y, int bins_x, int aligned, int sampling_ratio, int shares) {
    const int bins = out_height * out_width, cells = height * width, blocks = ceil_div(depth, PACK);
    const int tasks = MODE == PSROI_AVERAGE ? bins : 1, task = get_group_id(0) % tasks;
    const int block = get_group_id(0) / tasks / shares, image = block / blocks, first = block % blocks * PACK;
    const int each = ceil_div(parts[image].y, shares), skipped = get_group_id(0) / tasks % shares * each;
    const int begin = parts[image].x + skipped, count = MIN(each, parts[image].y - skipped);
    x += ((image * bins_y * bins_x * depth + first) * tasks + task) * cells;
    Maps maps = {x, tile, tasks * cells, MIN(PACK, depth - first), height, width};
    if (TILED) {
        maps.height = count > 0 ? height : 0;
        fill_tile(tile, maps);
    }

    const int rows = MODE == PSROI_AVERAGE ? 1 : out_height, columns = MODE == PSROI_AVERAGE ? 1 : out_width;
    FOR_EACH_2D(line, count * rows, column, columns) {
        const int listed = begin + line / rows, roi = order[listed];
        const int i = task / out_width + line % rows, j = task % out_width + column;
        const float4 box = vload4(0, rois + roi * 5 + 1) * scale;
        Pack v = 0.0f;
        if (HAS_EDGES) {
            const int2 down = edges[i * num_rois + listed], across = edges[(out_height + j) * num_rois + listed];
            v = MODE == ROI_MAX ? bin_max(maps, down, across) : bin_mean(maps, down, across);
        } else if (MODE == ROI_ALIGN && rois[roi * 5] >= 0) {
            v = sample_mean(maps, samples_of(box.odd, i, out_height, height, aligned, sampling_ratio),
                            samples_of(box.even, j, out_width, width, aligned, sampling_ratio));
        } else if (rois[roi * 5] >= 0) {
            v = sub_box_mean(maps, box, (int2)(j, i), (int2)(out_width, out_height), (int2)(bins_x, bins_y), depth);
        }
        float depths[PACK];
        write_pack(v, depths);
        global float *out = y + (roi * depth + first) * bins + i * out_width + j;
#pragma unroll
        for (int d = 0; d < PACK; d++)
            if (d < maps.count) out[d * bins] = depths[d];
    }
}
