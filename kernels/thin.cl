// Settles most of a large pile's hard NMS on a whole GPU, so that little is left for the one group of `nms`.
//
// A box is kept once every better box that clashes with it is dead, and dead once one of them is kept. A few rounds of
// that decide nearly all. A work-item takes one box. states: [images, capacity]. lists: [2, images, capacity], zeroed.

#include "overlap.cl"
#include "grid.cl"

typedef struct {
    global const Candidate *pile;
    Grid grid;
    int count, slot;
    size_t start;
} Item;

INLINE Item my_item(global const Candidate *pile, global const Tally *tallies, global int *lists, int images, int capacity) {
    const int image = MIN((int)(get_global_id(0) / capacity), images - 1), count = pile_size(tallies + image, capacity);
    const size_t start = (size_t)image * capacity;
    const int sample = MIN(count, 16);
    float2 sizes = 0.0f;
    for (int i = 0; i < sample; i++) sizes += pile[start + i].box.hi - pile[start + i].box.lo;
    const Grid grid = {lists + start, lists + (size_t)images * capacity + start, capacity, cells_per_unit(sizes, sample)};
    const Item item = {pile + start, grid, count, get_global_id(0) - start, start};
    return item;
}

kernel void thin_link(global const Rule *rule, global const Candidate *pile, global const Tally *tallies,
                      global int *lists, global uchar *states, int images, int capacity) {
    const Item my = my_item(pile, tallies, lists, images, capacity);
    if (my.slot >= my.count) return;
    const Candidate own = my.pile[my.slot];
    my.grid.next[my.slot] = atomic_xchg(bucket_of(my.grid, own.box, rule->class_aware ? own.class_id : 0), my.slot + 1);
    states[my.start + my.slot] = OPEN;
}

// The state of another box if it is a better rival that clashes, or else DEAD.
INLINE int threat(Candidate own, Candidate other, int state, Rule rule) {
    const Shape a = {own.box, 0.0f}, b = {other.box, 0.0f};
    const bool is_better = other.score > own.score || (other.score == own.score && other.index < own.index);
    return is_better && (!rule.class_aware || other.class_id == own.class_id) && clash(a, b, rule) ? state : DEAD;
}

// The last round keeps none, so that what stays open has been tested against every kept box.
kernel void thin_round(global const Rule *rule, global const Candidate *pile, global const Tally *tallies,
                       global int *lists, global const uchar *states, global uchar *new_states, int images,
                       int capacity, int is_last) {
    const Item my = my_item(pile, tallies, lists, images, capacity);
    if (my.slot >= my.count) return;
    states += my.start;
    new_states[my.start + my.slot] = states[my.slot];
    if (states[my.slot] != OPEN) return;
    const Candidate own = my.pile[my.slot];
    const Rule fixed = fixed_rule(rule);
    const int4 cells = cells_near(my.grid, own.box, fixed);
    int worst = DEAD;
    if (count_cells(cells) > my.count) {
        for (int i = 0; i < my.count && worst != KEPT; i++) worst = max(worst, threat(own, my.pile[i], states[i], fixed));
    } else {
        for (int y = cells.s1; y <= cells.s3; y++)
            for (int x = cells.s0; x <= cells.s2; x++) {
                int link = *bucket(my.grid, x, y, fixed.class_aware ? own.class_id : 0);
                for (; link && worst != KEPT; link = my.grid.next[link - 1])
                    worst = max(worst, threat(own, my.pile[link - 1], states[link - 1], fixed));
            }
    }
    new_states[my.start + my.slot] = worst == KEPT ? DEAD : worst == DEAD && !is_last ? KEPT : OPEN;
}
