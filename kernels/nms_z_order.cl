// An order of boxes in which neighbours of like size come together, for building a tree of them.
// It changes how long a search of the tree takes, and never what it finds. Include it after `nms_grid.cl`.
//
// The boxes of each band of sizes follow a Z curve of their own.

#include "nms_size_bands.cl"

// Returns the low 27 bits of x and of y, in turn.
INLINE ulong interleaved(int2 cell) {
    ulong2 v = (ulong2)(cell.x & 0x7ffffff, cell.y & 0x7ffffff);
    v = (v | v << 16) & 0x0000ffff0000ffffu;
    v = (v | v << 8) & 0x00ff00ff00ff00ffu;
    v = (v | v << 4) & 0x0f0f0f0f0f0f0f0fu;
    v = (v | v << 2) & 0x3333333333333333u;
    v = (v | v << 1) & 0x5555555555555555u;
    return v.x | v.y << 1;
}

// Returns a box's place in the order. Cells are a third as large as the middle of its band.
INLINE ulong z_order(float2 centre, float2 size, float2 usual_size) {
    const int2 band = band_of(size, usual_size);
    const Grid grid = {0, 0, 0, 3.0f * band_scale(band, usual_size)};
    // With this offset, the cells round 0 share their high bits, so a sort by bytes can skip those.
    return (ulong)band_number(band) << 54 | interleaved(cell_of(grid, centre) + 0x5555508);
}
