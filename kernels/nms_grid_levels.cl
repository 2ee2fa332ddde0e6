// A hash grid with a level for each power of two, to find every box that touches one, whatever their sizes.
//
// A box is listed once, in the cell of its centre, on the finest level whose cells are as large as it is. So the centre
// of any box that touches another is within half a cell of that one. Include it after `nms_grid.cl`.

#define TOO_LARGE 31  // the level of a box that fits no other. It has one cell, which every search looks in

INLINE Grid at_level(Grid grid, int level) {
    grid.cells_per_unit /= (float)(1u << level);
    return grid;
}

INLINE int level_of(Grid grid, float4 box) {
    const float2 cells = (box.hi - box.lo) * grid.cells_per_unit;
    int level = 0;
    while (level < TOO_LARGE && !(MAX(cells.x, cells.y) <= (float)(1u << level))) level++;
    return level;
}

INLINE int layer_of(int class_id, int level) { return (int)((uint)class_id * 32u + (uint)level); }

INLINE global int *level_bucket(Grid grid, float4 box, int class_id, int level) {
    if (level == TOO_LARGE) return bucket(grid, 0, 0, layer_of(class_id, level));
    return bucket_of(at_level(grid, level), box, layer_of(class_id, level));
}

// Lists a box while other work-items list theirs. `levels` gets a bit for each level in use.
INLINE void list_box(Grid grid, global int *levels, float4 box, int class_id, int number) {
    const int level = level_of(grid, box);
    atomic_or(levels, (int)(1u << level));
    grid.next[number] = atomic_xchg(level_bucket(grid, box, class_id, level), number + 1);
}

// Returns the first and last cell of one level, in x and y, that can hold a box which touches this one.
// It leaves room for rounding.
INLINE int4 cells_touching(Grid grid, float4 box, int level) {
    if (level == TOO_LARGE) return (int4)(0);
    const Grid own = at_level(grid, level);
    const float2 reach = 0.51f / own.cells_per_unit + MAX(box.hi, -box.lo) * 1e-6f;
    return (int4)(cell_of(own, box.lo - reach), cell_of(own, box.hi + reach));
}

typedef struct {
    Grid grid;
    float4 box;
    int4 cells;  // of the level in hand
    uint levels;  // those still to search
    int class_id, level, x, y, link;
    int unlisted;  // if the grid is not used, how many boxes are still to come. Otherwise -1
} Search;

// Returns a search among `count` boxes. If it would take more than `most_cells`, it gives all the boxes instead.
INLINE Search search_for(Grid grid, uint levels, float4 box, int class_id, int count, int most_cells) {
    float cells = 0.0f;
    for (int level = 0; level <= TOO_LARGE && levels >> level; level++)
        if (levels >> level & 1) cells += count_cells(cells_touching(grid, box, level));
    const Search search = {grid, box, (int4)(0), levels, class_id, 0, 0, 1, 0, cells <= most_cells ? -1 : count};
    return search;
}

// Returns the next box's number, or -1 at the end. Some do not touch or are of another class, and some come twice.
INLINE int next_box(Search *search) {
    if (search->unlisted >= 0) return --search->unlisted;
    while (!search->link) {
        if (search->y > search->cells.s3) {
            if (!search->levels) return -1;
            search->level = 31 - clz(search->levels);
            search->levels ^= 1u << search->level;
            search->cells = cells_touching(search->grid, search->box, search->level);
            search->x = search->cells.s0;
            search->y = search->cells.s1;
        }
        search->link = *bucket(search->grid, search->x, search->y, layer_of(search->class_id, search->level));
        if (++search->x > search->cells.s2) {
            search->x = search->cells.s0;
            search->y++;
        }
    }
    const int number = search->link - 1;
    search->link = search->grid.next[number];
    return number;
}
