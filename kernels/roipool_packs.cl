// Reading a cell of PACK maps at once, so that they share each loop and its arithmetic.
// If TILED, a CPU's group first lays the maps side by side in local memory, where such a cell is one read.
// TILED may also be STRIPS, for a maximum on a CPU. The tile then holds the maxima down one row of an ROI's bins.

#define STRIPS 2

#if PACK == 16
typedef float16 Pack;
#define read_pack(p) vload16(0, p)
#define write_pack(v, p) vstore16(v, 0, p)
#elif PACK == 4
typedef float4 Pack;
#define read_pack(p) vload4(0, p)
#define write_pack(v, p) vstore4(v, 0, p)
#else
typedef float Pack;
#define read_pack(p) (*(p))
#define write_pack(v, p) (*(p) = (v))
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

// Lays out `cells` cells from `first`. With STRIPS, each is the largest of those in `rows` rows.
INLINE void fill_tile(local Pack *tile, Maps maps, int first, int cells, int rows) {
    int done = 0;
#if LANES > 1
    // The last eight overlap the others. A short strip reads on past its end, if the map does.
    const int length = TILED == STRIPS && cells && first % maps.width + 8 <= maps.width ? MAX(cells, 8) : cells;
    for (int part = 0; part < 2 && length >= 8; part++)
        for (done = 0; done < length; done += 8) {
            const int cell = MIN(done, length - 8);
            float8 v[8];
#pragma unroll
            for (int d = 0; d < 8; d++) v[d] = -INFINITY;
            for (int row = 0; row < rows; row++)
#pragma unroll
                for (int d = 0; d < 8; d++) {
                    const int plane = MIN(part * 8 + d, maps.count - 1) * maps.plane_step;
                    const float8 eight = load8(maps.first + plane + first + cell + row * maps.width);
                    v[d] = TILED == STRIPS ? MAX(eight, v[d]) : eight;
                }
            transpose(v);
#pragma unroll
            for (int i = 0; i < 8; i++) ((local float8 *)(tile + cell + i))[part] = v[i];
        }
#endif
    FOR_EACH(cell, done, cells) {
        Pack top = TILED == STRIPS ? -INFINITY : gather_cell(maps, first + cell);
        for (int row = 0; TILED == STRIPS && row < rows; row++) {
            const Pack v = gather_cell(maps, first + cell + row * maps.width);
            top = MAX(v, top);
        }
        tile[cell] = top;
    }
    sync_group();
}
