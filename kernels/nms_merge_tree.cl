// A tree of the boxes that hard NMS kept, to find the one that suppressed a box. It does not change once it is built.
//
// A lane of a leaf is one box. A lane of any other node stands for a child, and has the bounds of all the boxes below
// that. The nodes lie level by level, the leaves first and the root last.

#include "nms_overlap.cl"
#include "nms_grid.cl"
#include "common_lanes.cl"
#include "nms_sort.cl"
#include "nms_z_order.cl"

#define FAN 16  // as merge._FAN
#define MOST_DEPTH 8

typedef struct {  // as merge._NODE
    float x1[FAN], y1[FAN], x2[FAN], y2[FAN];
    int low_class[FAN], high_class[FAN];
    int place[FAN];  // the first in `keep`
    int child[FAN];  // its node, or -1 in a leaf
} Node;

typedef struct {
    float4 bounds;
    int low_class, high_class, place, child;
} Lane;

// No search finds it, and it adds nothing to its parent.
INLINE Lane empty_lane(void) {
    const Lane lane = {(float4)(INFINITY, INFINITY, -INFINITY, -INFINITY), INT_MAX, INT_MIN, INT_MAX, -1};
    return lane;
}

INLINE void set_lane(global Node *nodes, int at, Lane lane) {
    global Node *node = nodes + at / FAN;
    const int i = at % FAN;
    node->x1[i] = lane.bounds.s0, node->y1[i] = lane.bounds.s1;
    node->x2[i] = lane.bounds.s2, node->y2[i] = lane.bounds.s3;
    node->low_class[i] = lane.low_class, node->high_class[i] = lane.high_class;
    node->place[i] = lane.place, node->child[i] = lane.child;
}

INLINE float4 bounds_of(global const Node *node, int i) {
    return (float4)(node->x1[i], node->y1[i], node->x2[i], node->y2[i]);
}

INLINE Lane lane_for_child(global const Node *nodes, int child) {
    global const Node *node = nodes + child;
    Lane lane = empty_lane();
    for (int i = 0; i < FAN; i++) {
        const float4 bounds = bounds_of(node, i);
        lane.bounds = (float4)(MIN(lane.bounds.lo, bounds.lo), MAX(lane.bounds.hi, bounds.hi));
        lane.low_class = MIN(lane.low_class, node->low_class[i]);
        lane.high_class = MAX(lane.high_class, node->high_class[i]);
        lane.place = MIN(lane.place, node->place[i]);
    }
    lane.child = child;
    return lane;
}

// One group builds the tree. Boxes with no area suppress nothing, so they are left out. keys: [2, kept].
kernel void merge_tree(global const float *boxes, global const int *classes, global const int *keep, global Key *keys,
                       global Node *nodes, int kept, float cell_size, float pixel_offset) {
    FOR_EACH(place, 0, kept) {
        const float4 box = vload4(keep[place], boxes);
        const ulong order = z_order(box.lo * 0.5f + box.hi * 0.5f, box.hi - box.lo + pixel_offset, (float2)(cell_size));
        // The order loses its last bit. With all of it, the compiler makes a double shift that Oclgrind cannot run.
        keys[place] = (Key)((ulong)(uint)classes[keep[place]] << 32 | order >> 33, order >> 1 << 32 | (uint)place);
    }
    sort_keys(keys, keys + kept, kept);

    int first = 0, count = ceil_div(kept, FAN);  // the nodes of the last level that was built
    FOR_EACH(at, 0, count * FAN) {
        const int place = slot_of(keys[MIN(at, kept - 1)]), class_id = classes[keep[place]];
        const Lane lane = {vload4(keep[place], boxes), class_id, class_id, place, -1};
        if (at < kept && has_area(lane.bounds, pixel_offset)) set_lane(nodes, at, lane);
        else set_lane(nodes, at, empty_lane());
    }
    for (; count > 1; first += count, count = ceil_div(count, FAN)) {
        sync_group();
        FOR_EACH(at, 0, ceil_div(count, FAN) * FAN) {
            if (at < count) set_lane(nodes + first + count, at, lane_for_child(nodes, first + at));
            else set_lane(nodes + first + count, at, empty_lane());
        }
    }
}

typedef struct {
    float4 box;
    int class_id;
    float iou_threshold, pixel_offset;
} Query;

// Returns a bit for each lane that may hold a box which is too close to the query's, and which comes before `best`.
INLINE uint lanes_near(global const Node *node, Query query, int best) {
    // A union is no smaller than this box, so an IoU of t needs t of its area.
    const float4 box = query.box;
    const float area = AREA(box.s0, box.s1, box.s2, box.s3, query.pixel_offset);
    const float least_shared = OVER_SMALLER ? 0.0f : 0.999f * query.iou_threshold * area;
    uint bits = 0;
    for (int i = 0; i < FAN; i += LANES) {
        const floatv x1 = read_lanes(node->x1 + i), y1 = read_lanes(node->y1 + i);
        const floatv x2 = read_lanes(node->x2 + i), y2 = read_lanes(node->y2 + i);
        const floatv shared = SHARED_AREA(box, x1, y1, x2, y2, query.pixel_offset);
        const intv has_class =
            (read_lanes(node->low_class + i) <= query.class_id) & (query.class_id <= read_lanes(node->high_class + i));
        const intv is_close = (shared > 0.0f) & (shared >= least_shared);
        bits |= bits_of(is_close & has_class & (read_lanes(node->place + i) < best)) << i;
    }
    return bits;
}

// Returns the place in `keep` of the best box of the query's class that is too close to its box, or -1.
INLINE int suppressor_of(Query query, global const Node *nodes, int root) {
    int waiting[MOST_DEPTH * FAN], count = 1, best = INT_MAX;
    waiting[0] = root;
    while (count) {
        global const Node *node = nodes + waiting[--count];
        for (uint bits = lanes_near(node, query, best); bits; bits &= bits - 1) {
            const int i = first_bit(bits);
            if (node->child[i] >= 0) waiting[count++] = node->child[i];
            else if (upright_overlap(query.box, bounds_of(node, i), query.pixel_offset) > query.iou_threshold)
                best = MIN(best, node->place[i]);
        }
    }
    return best < INT_MAX ? best : -1;
}
