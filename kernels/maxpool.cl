// Faster ways to the commonest pooling: the maximum of NCHW windows, without indices. `pool.cl` does all the rest.
// x: [planes, height, width]. y: [planes, out_height, out_width]. NaN never wins.

#if LANES > 1
#define WIDE 8
typedef float8 Wide;
#define load_wide load8
#define read_wide(p, stride) ((stride) == 1 ? vload8(0, p) : vload16(0, p).even)
#define write_wide(v, p) vstore8(v, 0, p)
#else
#define WIDE 1
typedef float Wide;
#define load_wide(p) load(p, 0)
#define read_wide(p, stride) (*(p))
#define write_wide(v, p) (*(p) = (v))
#endif

// A work-item takes a few places in a row at once, `steps` apart. One past the row's end moves back inside it.
#define PLACES (LANES > 1 ? 3 : 4)
#define FOR_PLACES(k) _Pragma("unroll") for (int k = 0; k < PLACES; k++)
#define COLUMN(steps, width) MIN((step + k * (steps)) * WIDE, (width) - WIDE)
#define IS_NEW(steps, width) ((step + k * (steps)) * WIDE < (width))

// A group takes `band` rows of the output, counted on through the planes. It finds the maxima down their windows, and
// then across them. tile: [band, pitch], each row a padded row of the input.
// Where WIDE is 8, neither width is below that, and stride_x is 1 or 2.
kernel void max_pool_bands(global const input_t *x, global float *y, local float *tile, int planes, int height,
                           int width, int out_height, int out_width, int kernel_height, int kernel_width,
                           int stride_y, int stride_x, int pad_top, int pad_left, int band, int pitch) {
    const int first = get_group_id(0) * band, rows = MIN(band, planes * out_height - first);
    FOR_EACH(i, 0, rows * pitch) tile[i] = -INFINITY;
    sync_group();
    const int steps = ceil_div(width, WIDE * PLACES), out_steps = ceil_div(out_width, WIDE * PLACES);
    Wide best[PLACES];
    FOR_EACH_2D(row, rows, step, steps) {
        const int plane = (first + row) / out_height, top = (first + row - plane * out_height) * stride_y - pad_top;
        FOR_PLACES(k) best[k] = -INFINITY;
#pragma unroll 1
        for (int at = MAX(top, 0); at < MIN(top + kernel_height, height); at++) FOR_PLACES(k) {
            const Wide v = load_wide(x + (plane * height + at) * width + COLUMN(steps, width));
            best[k] = MAX(v, best[k]);
        }
        FOR_PLACES(k) if (IS_NEW(steps, width))
            write_wide(best[k], tile + row * pitch + pad_left + COLUMN(steps, width));
    }
    sync_group();
    FOR_EACH_2D(row, rows, step, out_steps) {
        FOR_PLACES(k) best[k] = -INFINITY;
#pragma unroll 1
        for (int at = 0; at < kernel_width; at++) FOR_PLACES(k) {
            const Wide v = read_wide(tile + row * pitch + at + COLUMN(out_steps, out_width) * stride_x, stride_x);
            best[k] = MAX(v, best[k]);
        }
        FOR_PLACES(k) if (IS_NEW(out_steps, out_width))
            write_wide(best[k], y + (first + row) * out_width + COLUMN(out_steps, out_width));
    }
}

#define TALL 4

// For GPUs, and windows of at most 3 by 3 that all touch the map. A work-item takes TALL outputs of one column.
// A cell read twice changes no maximum, so places outside a window are moved into it, and no read waits for a branch.
kernel void max_pool_small(global const input_t *restrict x, global float *restrict y, int planes, int height,
                           int width, int out_height, int out_width, int kernel_height, int kernel_width,
                           int stride_y, int stride_x, int pad_top, int pad_left) {
    const uint at = get_global_id(0), parts = ceil_div(out_height, TALL), line = at / out_width, plane = line / parts;
    if (plane >= planes) return;
    const int column = at - line * out_width, first = (line - plane * parts) * TALL;
    const int left = column * stride_x - pad_left;
    const int3 across = clamp(left + (int3)(0, kernel_width / 2, kernel_width - 1), (int3)0, (int3)(width - 1));
    x += plane * height * width;
    float best[TALL];
#pragma unroll
    for (int i = 0; i < TALL; i++) {
        best[i] = -INFINITY;
#pragma unroll
        for (int k = 0; k < 3; k++) {
            const int top = min(first + i, out_height - 1) * stride_y - pad_top;
            global const input_t *row = x + clamp(top + min(k, kernel_height - 1), 0, height - 1) * width;
            best[i] = fmax(fmax(best[i], load(row, across.s0)), fmax(load(row, across.s1), load(row, across.s2)));
        }
    }
#pragma unroll
    for (int i = 0; i < TALL; i++)
        if (first + i < out_height) y[(plane * out_height + first + i) * out_width + column] = best[i];
}
