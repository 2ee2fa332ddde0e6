// A hash grid of upright boxes, so that NMS tests a box only against those near it.
//
// A box is listed in the cell of its centre. If its IoU with another is at least t, their widths differ by at most a
// factor of t, and the other's centre is within max(1 - t, (1 - t) / 2t) widths of its own. Heights are alike.
// The size of the cells changes how long that search takes, and never what it finds.

typedef struct {
    global int *heads;  // of each bucket's list. A link is a box's number plus 1, and 0 ends a list
    global int *next;
    int buckets;
    float2 cells_per_unit;
} Grid;

INLINE int2 cell_of(Grid grid, float2 point) {
    const float2 at = MAX(point * grid.cells_per_unit, -1e9f), inside = MIN(at, 1e9f);
    return (int2)((int)inside.x, (int)inside.y);
}

INLINE global int *bucket(Grid grid, int x, int y, int class_id) {
    const uint hash = (uint)x * 0x9e3779b1u + (uint)y * 0x85ebca77u + (uint)class_id * 0xc2b2ae3du;
    return grid.heads + (int)((ulong)hash * (uint)grid.buckets >> 32);
}

INLINE global int *bucket_of(Grid grid, float4 box, int class_id) {
    const int2 cell = cell_of(grid, box.lo * 0.5f + box.hi * 0.5f);
    return bucket(grid, cell.x, cell.y, class_id);
}

// Returns the first and last cell, in x and y, that can hold a box which clashes with this one. With room for rounding.
INLINE int4 cells_near(Grid grid, float4 box, Rule rule) {
    const float t = rule.iou_threshold, widths = (1.0f - t) / MIN(2.0f * t, 1.0f) * 1.01f + 0.01f;
    const float2 centre = box.lo * 0.5f + box.hi * 0.5f, size = MAX(box.hi - box.lo + rule.pixel_offset, 1e-30f);
    const float2 reach = size * widths + MAX(centre, -centre) * 1e-6f;
    return (int4)(cell_of(grid, centre - reach), cell_of(grid, centre + reach));
}

INLINE float count_cells(int4 cells) { return (float)(cells.s2 - cells.s0 + 1) * (float)(cells.s3 - cells.s1 + 1); }
