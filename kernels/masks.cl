// Instance masks: a mix of prototypes, resampled to the picture inside a box, and cut at a level.
// An object's own map is a mix of one prototype.
//
// rows, columns: for each of the picture's, the first of three cells that it blends, and their weights.

#include "common_lanes.cl"

typedef struct {
    int left, top, right, bottom;  // in pixels
    int output;                    // where its pixels start
    int prototypes, rows, columns;  // where its own start, unless all crops share them
} Crop;

// Stores 1 or 0 for each of the first `count` lanes, or for all if there are fewer.
INLINE void store_flags(intv mask, global uchar *p, int count) {
#if LANES > 1
    if (count >= LANES) return vstore16(convert_uchar16(mask & 1), 0, p);
#endif
    int lanes[LANES];
    write_lanes(mask, lanes);
    for (int i = 0; i < MIN(count, LANES); i++) p[i] = lanes[i] & 1;
}

// `teams` groups share one crop, and take in turn the rows of cells that it reads.
// coefficients: [count, channels]. cell_boxes: [count, 4], the boxes in cells. mixes: [count, height, width].
kernel void mask_mix(global const input_t *prototypes, global const float *coefficients,
                     global const float *cell_boxes, global const Crop *crops, global const float *rows,
                     global const float *columns, global float *mixes, int channels, int height, int width,
                     int channel_step, int cell_step, float scale, float zero_point, int crop_first, int teams) {
    const size_t mask = get_group_id(0) / teams;
    const Crop crop = crops[mask];
    prototypes += crop.prototypes;
    rows += 4 * crop.rows;
    columns += 4 * crop.columns;
    if (crop.left >= crop.right || crop.top >= crop.bottom) return;
    const int top = rows[crop.top * 4], bottom = MIN((int)rows[(crop.bottom - 1) * 4] + 3, height);
    const int left = columns[crop.left * 4], right = MIN((int)columns[(crop.right - 1) * 4] + 3, width);
    for (int row = top + get_group_id(0) % teams; row < bottom; row += teams)
        FOR_EACH_RUN(column, left, right) {
            const int cell = row * width + column, count = (cell_step == 1 ? height * width - cell : right - column);
            floatv sum = 0.0f;
            for (int c = 0; c < channels; c++) {
                global const input_t *first = prototypes + cell * cell_step + c * channel_step;
                const floatv stored = load_run(first, cell_step, count, 0.0f);
                sum += coefficients[mask * channels + c] * ((stored - zero_point) * scale);
            }
            if (crop_first) {  // a probability, less the half at which it is cut
                const float4 box = vload4(mask, cell_boxes);
                const floatv at = to_floatv(column + LANE_NUMBERS);
                const floatv probability = row >= box.s1 && row < box.s3 ? sigmoid_lanes(sum) : 0.0f;
                sum = (at >= box.s0 && at < box.s2 ? probability : 0.0f) - 0.5f;
            }
            store_run(sum, mixes + mask * height * width + cell, right - column);
        }
}

// Returns one row of cells, blended across for the pixels from `x`. Lanes from `stop` on repeat the last.
INLINE floatv blended(global const float *mixes, int row, int height, int width, global const float *columns, int x,
                      int stop) {
    global const float *cells = mixes + MIN(row, height - 1) * width;
    float lanes[LANES];
    for (int i = 0; i < LANES; i++) {
        const float4 taps = vload4(MIN(x + i, stop - 1), columns);
        const int first = taps.s0;
        lanes[i] = cells[first] * taps.s1 + cells[MIN(first + 1, width - 1)] * taps.s2 +
                   cells[MIN(first + 2, width - 1)] * taps.s3;
    }
    return read_lanes(lanes);
}

// `teams` groups share one crop, a band of its rows to each. A work-item goes down LANES columns, so that a row of
// cells is blended across only once. pixels: the crops, one after another.
kernel void mask_cut(global const float *mixes, global const Crop *crops, global const float *rows,
                     global const float *columns, global uchar *pixels, int height, int width, float level,
                     int teams) {
    const size_t mask = get_group_id(0) / teams;
    const Crop crop = crops[mask];
    const int band = MAX(ceil_div(crop.bottom - crop.top, teams), 8 * LANES);
    const int top = crop.top + get_group_id(0) % teams * band;
    mixes += mask * height * width;
    pixels += crop.output;
    rows += 4 * crop.rows;
    columns += 4 * crop.columns;
    FOR_EACH_RUN(x, crop.left, top < crop.bottom ? crop.right : 0) {
        floatv upper = 0.0f, middle = 0.0f, lower = 0.0f;
        for (int y = top, next = 0; y < MIN(top + band, crop.bottom); y++) {
            const float4 down = vload4(y, rows);
            for (next = MAX(next, (int)down.s0); next < (int)down.s0 + 3; next++) {
                upper = middle, middle = lower;
                lower = blended(mixes, next, height, width, columns, x, crop.right);
            }
            const floatv v = upper * down.s1 + middle * down.s2 + lower * down.s3;
            store_flags(v > level, pixels + (y - crop.top) * (crop.right - crop.left) + x - crop.left, crop.right - x);
        }
    }
}
