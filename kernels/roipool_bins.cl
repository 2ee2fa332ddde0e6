// What each ROI operator makes of one bin, and where its bins lie.

#include "roipool_packs.cl"

enum { RFCN, TORCHVISION, FAST_RCNN };  // as plans.BinRule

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

// Returns a bin's maximum. NaN never wins.
INLINE Pack bin_max(Maps maps, int2 rows, int2 columns) {
    Pack top = rows.x < rows.y && columns.x < columns.y ? -INFINITY : 0.0f;
    if (LANES == 1) {  // along the rows, as the maps lie in memory
        for (int row = rows.x; row < rows.y; row++)
#pragma unroll 2
            for (int column = columns.x; column < columns.y; column++) {
                const Pack v = cell_at(maps, row * maps.width + column);
                top = MAX(v, top);
            }
        return top;
    }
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

// Returns the maps between their cells, at a point inside them. This form, unlike four weights, is exact on a flat map.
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

// Returns where sample `at` of `samples` falls along one axis of sub-box `part` of `parts`, in cells.
INLINE float sample_position(float2 ends, int part, int parts, int at, int samples, int size) {
    const float step = (ends.y - ends.x) / parts, a = ends.x + part * step, b = ends.x + (part + 1) * step;
    if (samples == 1) return 0.5f * (a + b) * (size - 1);
    return a * (size - 1) + at * ((b - a) * (size - 1) / (samples - 1));
}

// Returns the mean over the sub-boxes, whose maps lie `depth` planes apart. The box is in fractions. Pairs are (x, y).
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

// One bin of roi_align along one axis. Only the samples [first, stop) fall on the map or near enough to count, so a
// vast ROI costs no more than the map.
typedef struct {
    float start, step, count;
    int first, stop, spare;
} Samples;

INLINE float sample_at(Samples s, int i) { return s.start + (i + 0.5f) * s.step; }

// Returns the first of `count` samples that lies past a line, in the direction that they run.
INLINE int first_past(Samples s, int count, float line, bool or_on) {
    int low = 0;
    for (int high = count; low < high;) {
        const int guess = (low + high) / 2;
        const float at = sample_at(s, guess);
        if (at == line ? or_on : (at > line) == (s.step >= 0.0f)) high = guess;
        else low = guess + 1;
    }
    return low;
}

INLINE Samples samples_of(float from, float to, int bin, int bins, int size, int aligned, int sampling_ratio) {
    const float length = (aligned ? to - from : MAX(to - from, 1.0f)) / bins;
    const int count = sampling_ratio ? sampling_ratio : MAX(ceil(length), 0.0f);
    Samples s = {from - (aligned ? 0.5f : 0.0f) + bin * length, length / MAX(count, 1), count};
    s.first = first_past(s, count, s.step >= 0.0f ? -1.0f : size, true);
    s.stop = first_past(s, count, s.step >= 0.0f ? size : -1.0f, false);
    return s;
}

INLINE Pack sample_mean(Maps maps, Samples down, Samples across) {
    Pack sum = 0.0f;
    for (int i = down.first; i < down.stop; i++) {
        const float at_y = MIN(MAX(sample_at(down, i), 0.0f), maps.height - 1.0f);
        Pack part = 0.0f;
#pragma unroll 1
        for (int j = across.first; j < across.stop; j++)
            part += interpolate(maps, at_y, MIN(MAX(sample_at(across, j), 0.0f), maps.width - 1.0f));
        sum += part;
    }
    return sum * (1.0f / MAX(down.count * across.count, 1.0f));
}

// Returns the cells [lo, hi) of one bin along one axis.
INLINE int2 bin_edges(int rule, float start, float end, float scale, int bin, int bins, int size) {
    if (rule == RFCN) {
        const float a = round(start) * scale, b = (round(end) + 1.0f) * scale;
        const float step = MAX(b - a, 0.1f) / bins;
        const float2 edges = (float2)(floor(a + bin * step), ceil(a + (bin + 1) * step));
        return convert_int2(clamp(edges, 0.0f, (float)size));
    }
    const long closed = rule == FAST_RCNN;  // whether an ROI includes its last cell
    const long a = round(start * scale), length = max((long)round(end * scale) - a + closed, 1L);
    const long2 sums = (long2)(bin * length, (bin + 1) * length + bins - 1);
    // A GPU divides 64 bits far more slowly.
    const long2 edges = a + (sums.y >> 32 ? sums / bins : convert_long2(convert_uint2(sums) / (uint)bins));
    return convert_int2(clamp(edges, (long2)0, (long2)(size - 1 + closed)));
}
