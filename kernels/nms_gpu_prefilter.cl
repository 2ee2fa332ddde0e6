// Decides most boxes of a large hard or fast NMS on a whole GPU, so that little is left for the one group of `nms`.
//
// A box is kept once every better box that clashes with it is dead, and dead once one of them is kept. A few rounds of
// that decide nearly all. In fast NMS any better box that clashes kills it, so one round decides all.
// lists: zeros for the grid's heads and links, and then for the states after each round, each [images, capacity].
// After those, zeros for the tables of duplicates, [images, 2 * capacity].
// levels: [images], zeros for the levels of each grid. Only IoS and oriented boxes use them.

#include "nms_overlap.cl"
#include "nms_grid.cl"
#include "nms_size_bands.cl"
#include "nms_grid_levels.cl"
#include "nms_gpu_duplicates.cl"

#define TEAM 8  // as nms._TEAM
#define SAMPLE 8
#define BY_LEVELS (OVER_SMALLER || ORIENTED)  // where a box may clash with one of any size

typedef struct {
    global const Candidate *candidates;
    global int *states;  // after the first round
    Grid grid;
    Duplicates duplicates;
    int count, slot;
} Item;

// Returns the middle size in a sample of the boxes that have an area. No odd box sways it.
INLINE float2 usual_size(global const Candidate *candidates, int count) {
    float2 sizes[SAMPLE], middle = 1e20f;
    int usable = 0;
#pragma unroll
    for (int i = 0; i < SAMPLE; i++) {
        const float4 box = count ? candidates[MIN(i * (count / SAMPLE + 1), count - 1)].box : (float4)(0.0f);
        const float2 size = ORIENTED ? box.hi : box.hi - box.lo;
        const bool is_usable = size.x > 0.0f && size.y > 0.0f;
        sizes[i] = is_usable ? size : (float2)(INFINITY);
        usable += is_usable;
    }
#pragma unroll
    for (int i = 0; i < SAMPLE; i++) {
        int2 at_most = 0;
#pragma unroll
        for (int other = 0; other < SAMPLE; other++) at_most -= sizes[other] <= sizes[i];  // true is -1
        middle = 2 * at_most > usable ? MIN(sizes[i], middle) : middle;
    }
    return usable ? MAX(middle, 1e-20f) : (float2)(1.0f);
}

INLINE Item item_at(size_t at, global const Candidate *candidates, global const Tally *tallies, global int *lists,
                    int images, int capacity, int rounds) {
    const int image = MIN((int)(at / capacity), images - 1), count = count_candidates(tallies + image, capacity);
    const size_t start = (size_t)image * capacity, plane = (size_t)images * capacity;
    const Grid grid = {lists + start, lists + plane + start, capacity};  // see `grid_for`
    const Duplicates duplicates = {candidates + start, lists + (2 + rounds) * plane + 2 * start, 2 * capacity};
    const Item item = {candidates + start, lists + 2 * plane + start, grid, duplicates, count, at - start};
    return item;
}

// Returns true if the box clashes with no other, as one without an area does. It is in no list, and is kept at once.
INLINE bool is_harmless(float4 box, Rule rule) {
    const bool is_empty = ORIENTED ? box.s2 == 0.0f && box.s3 == 0.0f : !has_area(box, rule.pixel_offset);
    return is_empty && !too_close(0.0f, rule);
}

// Returns the grid for a band of sizes. Those of all bands share the buckets. A search by levels uses only band 0.
INLINE Grid grid_for(Item my, int2 band, float2 usual) {
    my.grid.cells_per_unit = band_scale(band, usual);
    return my.grid;
}
INLINE int layer_for(int class_id, int2 band) { return (int)((uint)class_id * 1024u + band_number(band)); }

// A work-item lists one box in the grid, and among its duplicates.
kernel void prefilter_link(global const Rule *rule, global const Candidate *candidates, global const Tally *tallies,
                      global int *lists, global int *levels, int images, int capacity, int rounds) {
    const Item my = item_at(get_global_id(0), candidates, tallies, lists, images, capacity, rounds);
    if (my.slot >= my.count) return;
    const Candidate own = my.candidates[my.slot];
    if (is_harmless(own.box, *rule)) return;
    list_duplicate(my.duplicates, my.slot, *rule);
    const float2 usual = usual_size(my.candidates, my.count);
    const int class_id = rule->class_aware ? own.class_id : 0;
#if BY_LEVELS
    const float4 reach = reach_of(shape_of(my.candidates + my.slot, fixed_rule(rule)), fixed_rule(rule));
    list_box(grid_for(my, (int2)(0), usual), levels + get_global_id(0) / capacity, reach, class_id, my.slot);
#else
    const int2 band = band_of(own.box.hi - own.box.lo + rule->pixel_offset, usual);
    global int *head = bucket_of(grid_for(my, band, usual), own.box, layer_for(class_id, band));
    my.grid.next[my.slot] = atomic_xchg(head, my.slot + 1);
#endif
}

// Returns the state that another box, in its own state, forces on this one at the least.
INLINE int forced(Candidate own, Shape shape, global const Candidate *rival, int state, Rule rule) {
    const Candidate other = *rival;
    const bool is_rival =
        state != DEAD && is_better(other, own) && (!rule.class_aware || other.class_id == own.class_id);
    if (!is_rival || !clash(shape, shape_of(rival, rule), rule)) return KEPT;
    return state == KEPT || METHOD == FAST ? DEAD : OPEN;
}

// TEAM work-items share the search round one box. The last round of hard NMS keeps none, so that what stays open has
// been tested against every kept box.
kernel void prefilter_round(global const Rule *rule, global const Candidate *candidates, global const Tally *tallies,
                       global int *lists, global const int *levels, int images, int capacity, int number, int rounds) {
    const Item my = item_at(get_global_id(0) / TEAM, candidates, tallies, lists, images, capacity, rounds);
    if (my.slot >= my.count) return;
    global int *after = my.states + (size_t)number * images * capacity, *before = after - (size_t)images * capacity;
#define STATE(slot) (number ? before[slot] : OPEN)
    const int mate = get_global_id(0) % TEAM, enough = number || METHOD == FAST ? DEAD : OPEN;
    int state = STATE(my.slot);
    if (state == OPEN) {
        const Candidate own = my.candidates[my.slot];
        const Rule fixed = fixed_rule(rule);
        const Shape shape = shape_of(my.candidates + my.slot, fixed);
        if (is_harmless(own.box, fixed)) return;
        if (!number && best_duplicate(my.duplicates, my.slot, fixed) != my.slot && clash(shape, shape, fixed)) {
            if (!mate) after[my.slot] = DEAD;
            return;
        }
        state = number == rounds - 1 && METHOD != FAST ? OPEN : KEPT;
#if BY_LEVELS
        if (mate) return;  // the search through the levels is not shared
        const int class_id = fixed.class_aware ? own.class_id : 0, used = levels[get_global_id(0) / TEAM / capacity];
        const Grid grid = grid_for(my, (int2)(0), usual_size(my.candidates, my.count));
        Search search = search_for(grid, used, reach_of(shape, fixed), class_id, my.count, my.count);
        for (int other; state != enough && (other = next_box(&search)) >= 0;) {
            const int least = forced(own, shape, my.candidates + other, STATE(other), fixed);
            state = MAX(state, least);
        }
#else
        // The sides of boxes that clash differ by at most a factor of the threshold.
        const float2 size = own.box.hi - own.box.lo + fixed.pixel_offset, usual = usual_size(my.candidates, my.count);
        const float share = 0.99f * fixed.iou_threshold;
        const int2 first = band_of(size * share, usual), last = band_of(size / share, usual);
        bool is_near = true;
        for (int2 band = first; band.y <= last.y && is_near; band = next_band(band, first, last)) {
            const int4 cells = cells_near(grid_for(my, band, usual), own.box, fixed);
            const int across = cells.s2 - cells.s0 + 1, layer = layer_for(fixed.class_aware ? own.class_id : 0, band);
            is_near = share > 0.0f && count_cells(cells) <= my.count;  // or else it looks at all boxes, once
            const int places = is_near ? across * (cells.s3 - cells.s1 + 1) : my.count;
            for (int i = mate; i < places && state != enough; i += TEAM) {
                int link = is_near ? *bucket(my.grid, cells.s0 + i % across, cells.s1 + i / across, layer) : i + 1;
                while (link && state != enough) {
                    const int other = link - 1;
                    link = is_near ? my.grid.next[other] : 0;
                    const int least = forced(own, shape, my.candidates + other, STATE(other), fixed);
                    state = MAX(state, least);
                }
            }
        }
#endif
    }
    if (state != KEPT) atomic_max(after + my.slot, state);
}
