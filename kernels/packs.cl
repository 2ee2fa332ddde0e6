// Reading a cell of PACK maps at once, so that they share each loop and its arithmetic.
// If TILED, a group first lays the maps side by side in local memory, where such a cell is one read.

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
