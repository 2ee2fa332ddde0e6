// Pooling with a stride of 1 that keeps the size, on a CPU.
// A plane is taken as one long row, so that no lane is wasted however narrow the plane is.

#include "pool_join.cl"

typedef struct {
    int cells, width, pad_left, kernel_height, kernel_width;
    local const int *inside;      // for each cell, a bit for each column of its window that is in the plane
    local const float *divisors;  // of each cell's average
    local float *above, *rows;    // the plane with its windows' columns joined, from its padding and from its top
} Plane;

// Joins the columns of each window of the plane at `start`. Near an end of x, whole vectors cannot be read.
INLINE void join_columns(global const input_t *x, int start, int count, Plane plane) {
    for (int cell = 0; cell < plane.cells; cell += LANES) {
        const int left = start + cell - plane.pad_left;
        const bool is_near_end = left < 0 || left + plane.kernel_width + LANES > count;
        const intv inside = read_lanes(plane.inside + cell);
        floatv all = NEUTRAL;
#define JOIN_COLUMN(v) all = JOIN(inside << (31 - k) < 0 ? (v) : NEUTRAL, all)
        if (is_near_end) for (int k = 0; k < plane.kernel_width; k++) JOIN_COLUMN(load_inside(x, left + k, 1, count));
        else FOR_WINDOW(k, 0, plane.kernel_width) JOIN_COLUMN(load_lanes(x + left + k));
        write_lanes(all, plane.rows + cell);
    }
    write_lanes((floatv)(NEUTRAL), plane.rows + plane.cells);
}

INLINE void join_rows(global float *y, Plane plane) {
    for (int next = 0; next < plane.cells; next += LANES) {
        const int cell = MIN(next, plane.cells - LANES);  // the last run overlaps, to be whole
        floatv all = read_lanes(plane.above + cell);
        FOR_WINDOW(k, 1, plane.kernel_height) all = JOIN(read_lanes(plane.above + cell + k * plane.width), all);
        write_lanes(AVERAGE ? all / read_lanes(plane.divisors + cell) : all, y + cell);
    }
}

// A work-item takes `each` planes, which have at least LANES cells.
// tile: three times [cells + LANES], and then [kernel_height - 1, width].
kernel void pool_same(global const input_t *x, global float *y, local float *tile, int planes, int height, int width,
                      int kernel_height, int kernel_width, int pad_top, int pad_left, int pad_bottom, int pad_right,
                      int count_include_pad, int each) {
    const int cells = height * width, room = ceil_div(cells, LANES) * LANES, count = planes * cells;
    local int *inside = (local int *)tile;
    local float *divisors = tile + room, *above = tile + 2 * room;
    for (int cell = 0; cell < cells; cell += LANES) {
        const intv rows = to_intv((to_floatv(LANE_NUMBERS + cell) + 0.5f) / (float)width), tops = rows - pad_top;
        const intv lefts = LANE_NUMBERS + cell - rows * width - pad_left;
        const intv down = COUNTED(tops, kernel_height, height, pad_bottom);
        const intv first = MAX(-lefts, 0), stop = MIN(width - lefts, kernel_width);
        write_lanes(((intv)(1) << stop) - ((intv)(1) << first), inside + cell);
        write_lanes(to_floatv(down * COUNTED(lefts, kernel_width, width, pad_right)), divisors + cell);
    }
    for (int i = 0; i < cells + (kernel_height - 1) * width; i += LANES) write_lanes((floatv)(NEUTRAL), above + i);

    local float *rows = above + pad_top * width;
    const Plane plane = {cells, width, pad_left, kernel_height, kernel_width, inside, divisors, above, rows};
    const int first = get_global_id(0) * each;
    for (int start = first * cells; start < MIN(first + each, planes) * cells; start += cells) {
        join_columns(x, start, count, plane);
        join_rows(y + start, plane);
    }
}
