// NMS on one core, through a tree of one run's boxes.
//
// Boxes that lie near each other share a leaf, LANES to each. A lane of any other node stands for a child: it has the
// bounds of all the boxes below that, and the best of them that is still undecided. So a box is tested only against
// those near it, LANES at once, and the next best is found without sorting by score.

#include "common_lanes.cl"

#define GONE INT_MIN  // the priority of a box that is decided, and of a spare lane
#define MOST_DEPTH 8

typedef struct {
    float x1[LANES], y1[LANES], x2[LANES], y2[LANES];
    int priority[LANES];  // rises with the score
    int tie[LANES];    // the lower wins among equal priorities
} Node;

typedef struct {
    global Node *level[MOST_DEPTH];  // leaves first
    int top;
    global Shape *shapes;  // of oriented boxes, in the order of the leaves
} Tree;

// Between a float's bits and its priority, either way.
#define FLIPPED(bits) ((bits) ^ ((bits) >> 31 & 0x7fffffff))

// Changes one lane by storing them all. A CPU would stall if it loaded a vector just after a part was stored.
INLINE void write_lane(global int *lanes, int lane, int value) {
    write_lanes(LANE_NUMBERS == lane ? value : read_lanes(lanes), lanes);
}

// Writes a node's best into its parent's lane. False if that had it already.
INLINE bool pass_up(const Tree *tree, int level, int number) {
    global const Node *node = tree->level[level] + number;
    global Node *parent = tree->level[level + 1] + number / LANES;
    const intv priorities = read_lanes(node->priority);
    const int lane = number % LANES, priority = most_int(priorities);
    const uint best = bits_of((priorities == priority) & (priorities != GONE));
    const int first = first_bit(best | 1 << (LANES - 1));
    int tie = node->tie[first];
    if (best >> first > 1) tie = least_int(priorities == priority ? read_lanes(node->tie) : INT_MAX);
    const bool is_new = parent->priority[lane] != priority || parent->tie[lane] != tie;
    write_lane(parent->priority, lane, priority);
    write_lane(parent->tie, lane, tie);
    return is_new;
}

INLINE void set_lane(global Node *nodes, int at, float4 box, int priority, int tie) {
    global Node *node = nodes + at / LANES;
    const int lane = at % LANES;
    node->x1[lane] = box.s0, node->y1[lane] = box.s1, node->x2[lane] = box.s2, node->y2[lane] = box.s3;
    node->priority[lane] = priority, node->tie[lane] = tie;
}

INLINE void clear_last_node(global Node *nodes, int lanes) {
    global Node *node = nodes + (lanes - 1) / LANES;
    write_lanes((floatv)(INFINITY), node->x1), write_lanes((floatv)(INFINITY), node->y1);
    write_lanes((floatv)(-INFINITY), node->x2), write_lanes((floatv)(-INFINITY), node->y2);
    write_lanes((intv)(GONE), node->priority), write_lanes((intv)(0), node->tie);
}

// Returns the box round a node's lanes. Those with no area overlap nothing, so they are left out.
INLINE float4 bounds_of(global const Node *node, Rule rule) {
    const floatv x1 = read_lanes(node->x1), y1 = read_lanes(node->y1);
    const floatv x2 = read_lanes(node->x2), y2 = read_lanes(node->y2);
    const intv counts = AREA(x1, y1, x2, y2, ORIENTED ? 0.0f : rule.pixel_offset) > 0.0f;
    return (float4)(least_float(counts ? x1 : INFINITY), least_float(counts ? y1 : INFINITY),
                    most_float(counts ? x2 : -INFINITY), most_float(counts ? y2 : -INFINITY));
}

// Builds the tree of a run. The top level has one lane in use, for the whole run.
INLINE void build_tree(Tree *tree, ClassSegment run, global Node *nodes, Rule rule) {
    tree->level[tree->top = 0] = nodes;
    clear_last_node(nodes, run.size);
    for (int i = 0; i < run.size; i++) {
        global const Candidate *own = member(run, i);
        const Shape shape = shape_of(own, rule);
        if (ORIENTED) tree->shapes[i] = shape;
        const int bits = as_int(own->score + 0.0f);
        set_lane(nodes, i, ORIENTED ? reach_of(shape, rule) : shape.box, FLIPPED(bits), own->index ^ 0x80000000u);
    }
    for (int count = run.size; count > 1 || !tree->top; tree->top++) {
        count = ceil_div(count, LANES);
        global Node *children = tree->level[tree->top], *parents = tree->level[tree->top + 1] = children + count;
        clear_last_node(parents, count);
        for (int i = 0; i < count; i++) {
            set_lane(parents, i, bounds_of(children + i, rule), GONE, 0);
            pass_up(tree, tree->top, i);
        }
    }
}

// Returns the place in the run of the best box that is undecided, or -1.
INLINE int best_in(const Tree *tree) {
    const int priority = tree->level[tree->top]->priority[0], tie = tree->level[tree->top]->tie[0];
    if (priority == GONE) return -1;
    int at = 0;
    for (int level = tree->top - 1; level >= 0; level--) {
        global const Node *node = tree->level[level] + at;
        at = at * LANES + first_bit(bits_of((read_lanes(node->priority) == priority) & (read_lanes(node->tie) == tie)));
    }
    return at;
}

// A search for the leaves that one box may matter to.
typedef struct {
    Shape shape;
    float4 box;          // as in its leaf
    float least_shared;  // a box or bounds that shares less with it is too far
    int priority, tie;      // only boxes better than this are looked for
    int level, number;   // the node in hand
    uint waiting[MOST_DEPTH];  // at each level, a bit for each child still to visit
} Walk;

INLINE floatv shared_with(global const Node *node, float4 box, Rule rule) {
    const floatv x1 = read_lanes(node->x1), y1 = read_lanes(node->y1);
    const floatv x2 = read_lanes(node->x2), y2 = read_lanes(node->y2);
    return SHARED_AREA(box, x1, y1, x2, y2, ORIENTED ? 0.0f : rule.pixel_offset);
}

INLINE intv lanes_near(global const Node *node, const Walk *walk, Rule rule) {
    const intv priorities = read_lanes(node->priority);
    intv is_better = priorities > walk->priority;
    if (METHOD == FAST) is_better |= (priorities == walk->priority) & (read_lanes(node->tie) < walk->tie);
    return is_better & !(shared_with(node, walk->box, rule) < walk->least_shared);
}

INLINE void start_walk(Walk *walk, const Tree *tree, int at, Rule rule) {
    global const Node *leaf = tree->level[0] + at / LANES;
    const int lane = at % LANES;
    const float4 box = (float4)(leaf->x1[lane], leaf->y1[lane], leaf->x2[lane], leaf->y2[lane]);
    const Shape upright = {box, 0.0f};
    walk->shape = ORIENTED ? tree->shapes[at] : upright;
    walk->box = box;
    // A union is no smaller than this box, so an IoU of t needs t of its area.
    const float share = ORIENTED || OVER_SMALLER || METHOD == GAUSSIAN ? 0.0f : 0.999f * rule.iou_threshold;
    const float least = share * AREA(box.s0, box.s1, box.s2, box.s3, rule.pixel_offset);
    walk->least_shared = METHOD != GAUSSIAN && too_close(0.0f, rule) ? 0.0f : MAX(least, as_float(1));
    walk->priority = leaf->priority[lane], walk->tie = leaf->tie[lane];
    walk->level = tree->top, walk->number = 0;
    walk->waiting[tree->top] = 1;
}

// Returns the next leaf's number, or -1 at the end.
INLINE int next_leaf(Walk *walk, const Tree *tree, Rule rule) {
    while (true) {
        const uint waiting = walk->waiting[walk->level];
        if (!waiting) {
            if (walk->level++ == tree->top) return -1;
            walk->number /= LANES;
            continue;
        }
        walk->waiting[walk->level] = waiting & (waiting - 1);
        const int child = walk->number * LANES + first_bit(waiting);
        if (walk->level == 1) return child;
        walk->level--, walk->number = child;
        walk->waiting[walk->level] = bits_of(lanes_near(tree->level[walk->level] + child, walk, rule));
    }
}

// Returns how close the walk's box is to each of a leaf's, in the `near` lanes. With DIoU, where that could matter.
INLINE floatv closeness_in(const Tree *tree, int number, const Walk *walk, intv near, Rule rule) {
    global const Node *leaf = tree->level[0] + number;
    float lanes[LANES];
    floatv closeness = 0.0f;
    if (!ORIENTED) {
        const float4 box = walk->box;
        const floatv x1 = read_lanes(leaf->x1), y1 = read_lanes(leaf->y1);
        const floatv x2 = read_lanes(leaf->x2), y2 = read_lanes(leaf->y2), shared = shared_with(leaf, box, rule);
        const float area = AREA(box.s0, box.s1, box.s2, box.s3, rule.pixel_offset);
        closeness = shared > 0.0f ? shared / DIVISOR(area, AREA(x1, y1, x2, y2, rule.pixel_offset), shared) : 0.0f;
        if (METHOD != DIOU) return closeness;
        near &= TOO_CLOSE(closeness, rule);
    }
    write_lanes(closeness, lanes);
    for (uint bits = bits_of(near); bits; bits &= bits - 1) {
        const int lane = first_bit(bits);
        const float4 box = (float4)(leaf->x1[lane], leaf->y1[lane], leaf->x2[lane], leaf->y2[lane]);
        lanes[lane] = ORIENTED ? prob_iou(walk->shape, tree->shapes[number * LANES + lane])
                               : less_distance(lanes[lane], walk->box, box, rule);
    }
    return read_lanes(lanes);
}

// Returns the priorities of some boxes, once a box that is this close to each has been chosen.
INLINE intv lowered(intv priorities, floatv closeness, Rule rule) {
    if (METHOD < LINEAR) return TOO_CLOSE(closeness, rule) ? GONE : priorities;
    const floatv factor = METHOD == GAUSSIAN ? exp_lanes(-closeness * closeness / rule.sigma) : 1.0f - closeness;
    const floatv scores = as_floatv(FLIPPED(priorities)) * factor + 0.0f;
    const intv after = (scores <= rule.score_threshold) | (scores != scores) ? GONE : FLIPPED(as_intv(scores));
    return (METHOD == GAUSSIAN ? closeness > 0.0f : TOO_CLOSE(closeness, rule)) ? after : priorities;
}

INLINE void refresh(const Tree *tree, int leaf) {
    for (int level = 0; level < tree->top && pass_up(tree, level, leaf); level++) leaf /= LANES;
}

// Chooses the best box that is left, and drops or lowers those near it, again and again.
INLINE void suppress_greedily(ClassSegment run, const Tree *tree, Rule rule) {
    for (int count = 0, at; count < rule.max_detections && (at = best_in(tree)) >= 0; count++) {
        Walk walk;
        start_walk(&walk, tree, at, rule);
        if (METHOD >= LINEAR) member(run, at)->score = as_float(FLIPPED(walk.priority));
        add_survivor(run, at);
        walk.priority = GONE;
        write_lane(tree->level[0][at / LANES].priority, at % LANES, GONE);
        for (int number; (number = next_leaf(&walk, tree, rule)) >= 0;) {
            global Node *leaf = tree->level[0] + number;
            const intv near = lanes_near(leaf, &walk, rule), before = read_lanes(leaf->priority);
            if (!any_lane(near)) continue;
            const intv after = near ? lowered(before, closeness_in(tree, number, &walk, near, rule), rule) : before;
            write_lanes(after, leaf->priority);
            if (number != at / LANES && any_lane(after != before)) refresh(tree, number);
        }
        refresh(tree, at / LANES);
    }
}

INLINE bool clashes_in(const Tree *tree, int number, const Walk *walk, Rule rule) {
    const intv near = lanes_near(tree->level[0] + number, walk, rule);
    return any_lane(near) && any_lane(near & TOO_CLOSE(closeness_in(tree, number, walk, near, rule), rule));
}

// Runs fast NMS, in which a suppressed box still suppresses, so the tree never changes.
INLINE void suppress_fast(ClassSegment run, const Tree *tree, Rule rule) {
    for (int at = 0; at < run.size; at++) {
        Walk walk;
        start_walk(&walk, tree, at, rule);
        int number = at / LANES;  // its own leaf is the likeliest
        while (number >= 0 && !clashes_in(tree, number, &walk, rule)) number = next_leaf(&walk, tree, rule);
        if (number < 0) add_survivor(run, at);
    }
}

// Runs NMS on one run. At the least capacity, seven floats for each slot are enough for the `nodes`.
INLINE void suppress_run(ClassSegment run, global Key *spare, global Node *nodes, global Shape *shapes, Rule rule) {
    if (METHOD == NONE) {
        for (int at = 0; at < run.size; at++) add_survivor(run, at);
        return;
    }
    if (!run.size) return;
    if (run.size > 8 * LANES) sort_by_place(run, spare, rule);
    Tree tree;
    tree.shapes = shapes;
    build_tree(&tree, run, nodes, rule);
    if (METHOD == FAST) suppress_fast(run, &tree, rule);
    else suppress_greedily(run, &tree, rule);
}
