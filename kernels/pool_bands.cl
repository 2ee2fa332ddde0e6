// Pooling with any window, a band of rows at a time.

#include "pool_join.cl"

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
                      int count_include_pad) {
    const int count = b.planes * b.height * b.width, gap = b.pitch - b.width;
    for (int i = 0; i < b.pad_left; i++) tile[i] = NEUTRAL;
    for (int row = 0, plane = b.first / b.out_height, own = b.first % b.out_height; row < b.rows; row++) {
        const int top = own * b.stride_y - b.pad_top;
        const int begin = (plane * b.height + MIN(MAX(top, 0), b.height)) * b.width;
        const int end = (plane * b.height + MIN(MAX(top + window.height, 0), b.height)) * b.width;
        const bool is_whole = SIDE && end - begin == SIDE * b.width && end + LANES <= count;
        local float *line = tile + row * b.pitch + b.pad_left;
#pragma unroll 1
        for (int column = 0; is_whole && column < b.width; column += LANES) {
            floatv all = NEUTRAL;
            FOR_WINDOW(k, 0, window.height) all = JOIN(load_lanes(x + begin + k * b.width + column), all);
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
            FOR_WINDOW(at, 1, window.width) {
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

kernel void pool_band(global const input_t *x, global float *y, local float *tile, int planes, int height, int width,
                      int out_height, int out_width, int kernel_height, int kernel_width, int stride_y, int stride_x,
                      int pad_top, int pad_left, int pad_bottom, int pad_right, int count_include_pad, int band,
                      int pitch) {
    const int first = get_group_id(0) * band, rows = MIN(band, planes * out_height - first);
    if (rows <= 0) return;  // which keeps PoCL's barriers out of the loops; see `common.cl`
    const Band b = {planes,   height,     width,     out_height, out_width, stride_y, pad_top,
                    pad_left, pad_bottom, pad_right, first,      rows,      pitch};
    local float *counted_rows = tile + (band + 1) * pitch + 3 * LANES;
    const Window window = {WINDOW(kernel_height), WINDOW(kernel_width), SIDE ? STRIDE : stride_x};
    y += first * out_width;
    join_rows(x, tile, counted_rows, b, window, count_include_pad);
    if (window.stride_x <= 2) join_columns(tile, counted_rows, y, b, window, count_include_pad);
    else join_far_columns(tile, counted_rows, y, b, window, count_include_pad);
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
#endif
