// Joins the views that several tiles have of one object. `reference/join.py` states the rule.
//
// Every box starts as a group. In a round, each group chooses its best pair with a box of another group, and two groups
// that choose each other unite. That ends as taking all pairs one at a time, best first, would.
//
// boxes: [count, 4], finite, best score first. tiles: [count], each box's row of `windows`.
// windows: [tiles, 4], with the sides on the photo's edge at infinity.
// lists: zeros for the grid's heads and links, each [count], and then for its levels.
// groups: [count], the first box of each box's group. next_member: [count], a list from that box on, ended by -1.
// partners, likenesses: [count], each box's best pair. A partner of -1 means that there is none, now or later.

#include "nms_overlap.cl"
#include "nms_grid.cl"
#include "nms_grid_levels.cl"

// As in reference/join.py.
#define SLACK_PX 2.0f
#define SLACK_SHARE 0.05f
#define LEAST_FIT 0.5f
#define SLIVER_PX 4.0f
#define DIAGONAL_WEIGHT 0.25f

INLINE float2 slack_for(float2 size) { return SLACK_PX + SLACK_SHARE * size; }
INLINE float2 size_of(float4 box) { return MAX(box.hi - box.lo, 0.0f); }
INLINE float4 with_slack(float4 box) { return grown(box, slack_for(size_of(box))); }
INLINE float4 common_part(float4 a, float4 b) { return (float4)(MAX(a.lo, b.lo), MIN(a.hi, b.hi)); }

INLINE Grid grid_in(global int *lists, int count, float cell_size) {
    const Grid grid = {lists, lists + count, count, (float2)(1.0f / cell_size)};
    return grid;
}

// Returns, for x and y, whether the box reaches an inner edge of its tile.
INLINE int2 is_cut(float4 box, float4 window) {
    const float2 slack = slack_for(size_of(box));
    return (box.lo - slack <= window.lo) | (box.hi + slack >= window.hi);
}

// Returns how alike two boxes are in the part of the photo that both tiles see, or 0 if they are not one object.
INLINE float likeness(float4 a, float4 a_window, float4 b, float4 b_window) {
    const float4 seen = common_part(a_window, b_window), a_seen = common_part(a, seen), b_seen = common_part(b, seen);
    const float2 a_size = size_of(a), b_size = size_of(b), slack = slack_for(MAX(a_size, b_size));
    const float2 shared = MIN(a_seen.hi, b_seen.hi) - MAX(a_seen.lo, b_seen.lo);
    const float2 either = MAX(MAX(a_seen.hi, b_seen.hi) - MIN(a_seen.lo, b_seen.lo), 0.0f);
    const float2 a_length = size_of(a_seen), b_length = size_of(b_seen), shorter = MIN(a_length, b_length);
    const int2 may_be_shorter =
        (is_cut(a, a_window).yx & (a_length <= b_length)) | (is_cut(b, b_window).yx & (b_length <= a_length));
    const int2 fits =
        (shared + slack > LEAST_FIT * (either + slack)) | (may_be_shorter & (shared > LEAST_FIT * shorter));
    const float2 alike = (either + slack) / (either + slack + (either - shared) + SLIVER_PX);
    const bool are_diagonal = all((a_window.lo != b_window.lo) | (a_window.hi != b_window.hi));
    return all(fits & (seen.lo <= seen.hi)) ? alike.x * alike.y * (are_diagonal ? DIAGONAL_WEIGHT : 1.0f) : 0.0f;
}

// Among equal pairs, the one with the better boxes wins.
INLINE ulong pair_key(int a, int b) { return (ulong)MIN(a, b) << 32 | (uint)MAX(a, b); }
INLINE bool is_better(float alike, ulong key, float best, ulong best_key) {
    return alike > best || (alike == best && key < best_key);
}

INLINE bool share_a_tile(int group, int other, global const int *tiles, global const int *next_member) {
    for (int a = group; a >= 0; a = next_member[a])
        for (int b = other; b >= 0; b = next_member[b])
            if (tiles[a] == tiles[b]) return true;
    return false;
}

// A work-item lists one box in the grid, and makes it a group.
kernel void join_link(global const float *boxes, global const int *classes, global int *lists, global int *groups,
                      global int *next_member, global int *partners, int count, float cell_size) {
    const int row = get_global_id(0);
    if (row >= count) return;
    list_box(grid_in(lists, count, cell_size), lists + 2 * count, with_slack(vload4(row, boxes)), classes[row], row);
    groups[row] = partners[row] = row;
    next_member[row] = -1;
}

// A work-item finds one box's best partner, in a group that has none of its own group's tiles.
// by_tile: [count], the rows in the order of their tiles, so that searches in a row read the same memory.
kernel void join_pair(global const float *boxes, global const int *classes, global const int *tiles,
                      global const float *windows, global const int *by_tile, global int *lists,
                      global const int *groups, global const int *next_member, global int *partners,
                      global float *likenesses, int count, float cell_size) {
    if (get_global_id(0) >= count) return;
    const int row = by_tile[get_global_id(0)];
    if (partners[row] < 0) return;
    const float4 box = vload4(row, boxes), window = vload4(tiles[row], windows);
    const Grid grid = grid_in(lists, count, cell_size);
    Search search = search_for(grid, lists[2 * count], with_slack(box), classes[row], count, count);
    int partner = -1;
    float best = 0.0f;
    for (int other; (other = next_box(&search)) >= 0;) {
        if (tiles[other] == tiles[row] || classes[other] != classes[row] || groups[other] == groups[row]) continue;
        const float alike = likeness(box, window, vload4(other, boxes), vload4(tiles[other], windows));
        if (!(alike > 0.0f) || !is_better(alike, pair_key(row, other), best, pair_key(row, partner))) continue;
        if (share_a_tile(groups[row], groups[other], tiles, next_member)) continue;
        best = alike;
        partner = other;
    }
    partners[row] = partner;
    likenesses[row] = best;
}

// The work-item of a group's first box chooses the group of its members' best partner. choices: [count], or -1.
kernel void join_choose(global const int *groups, global const int *next_member, global const int *partners,
                        global const float *likenesses, global int *choices, int count) {
    const int row = get_global_id(0);
    if (row >= count) return;
    int choice = -1;
    float best = 0.0f;
    ulong best_key = 0;
    for (int member = groups[row] == row ? row : -1; member >= 0; member = next_member[member]) {
        const int partner = partners[member];
        if (partner < 0 || !is_better(likenesses[member], pair_key(member, partner), best, best_key)) continue;
        best = likenesses[member];
        best_key = pair_key(member, partner);
        choice = groups[partner];
    }
    choices[row] = choice;
}

// Of two groups that chose each other, the first one's work-item takes in the other. unions: [1], counts them.
kernel void join_unite(global const int *choices, global int *groups, global int *next_member, global int *unions,
                       int count) {
    const int row = get_global_id(0);
    if (row >= count) return;
    const int other = choices[row];
    if (other < row || choices[other] != row) return;
    int last = other;
    for (int member = other; member >= 0; member = next_member[member]) groups[last = member] = row;
    next_member[last] = next_member[row];
    next_member[row] = other;
    atomic_inc(unions);
}

// The work-item of a group's first box gives it the best view from a tile that holds all its members, or else the box
// round them. joined: [count, 4]. whole_views: [count], the row of that view, or -1.
kernel void join_boxes(global const float *boxes, global const int *tiles, global const float *windows,
                       global const int *groups, global const int *next_member, global float *joined,
                       global int *whole_views, int count) {
    const int row = get_global_id(0);
    if (row >= count) return;
    const int first = groups[row] == row ? row : -1;
    float4 around = vload4(row, boxes);
    for (int member = first; member >= 0; member = next_member[member]) {
        const float4 box = vload4(member, boxes);
        around = (float4)(MIN(around.lo, box.lo), MAX(around.hi, box.hi));
    }
    int whole = count;
    for (int member = first; member >= 0; member = next_member[member]) {
        const float4 window = vload4(tiles[member], windows);
        if (all((window.lo < around.lo) & (around.hi < window.hi))) whole = MIN(whole, member);
    }
    vstore4(whole < count ? vload4(whole, boxes) : around, row, joined);
    whole_views[row] = whole < count ? whole : -1;
}
