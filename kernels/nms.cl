// Non-maximum suppression of a pile, in three launches that take their counts from the tallies:
//   nms_order     sorts each image's candidates into runs of rivals (a class, or all), best first;
//   nms_suppress  works down each run, testing a candidate against the boxes kept so far;
//   nms_collect   ranks each image's survivors and packs them for one read.
// Memory is linear in the candidates. pile, keys, spare: [images, capacity]. tallies: [images].

#include "pile.cl"

enum { HARD, DIOU, LINEAR, GAUSSIAN, NONE };  // as plans.Method

typedef struct {
    int method, inclusive, limit;
    float iou_threshold, score_threshold, pixel_offset, beta, sigma;
} Rule;

// From the top: the run, the rank of the score, the candidate's index, its slot in the pile.
typedef ulong2 Key;

INLINE Key make_key(uint run, global const Candidate *pile, uint slot) {
    const ulong rank = rank_key(pile[slot].score, pile[slot].index);
    return (Key)((ulong)run << 32 | rank >> 32, rank << 32 | slot);
}
INLINE uint run_of(Key key) { return key.x >> 32; }
INLINE uint slot_of(Key key) { return (uint)key.y; }
INLINE bool before(Key a, Key b) { return (a.x < b.x) | ((a.x == b.x) & (a.y < b.y)); }

// An overflowing pile is left alone.
INLINE int pile_size(global const Tally *tally, int capacity) {
    return tally->found > capacity ? 0 : tally->found;
}

// Writes outputs [at, stop) of the merge of from[left, middle) and from[middle, right).
INLINE void merge(global const Key *from, global Key *to, int left, int middle, int right, int at, int stop) {
    // Bisect for how many of the earlier outputs came from the left.
    const int earlier = at - left;
    int low = max(0, earlier - (right - middle)), high = min(earlier, middle - left);
    while (low < high) {
        const int guess = (low + high) / 2;
        if (before(from[left + guess], from[middle + earlier - guess - 1])) low = guess + 1;
        else high = guess;
    }
    int i = left + low, j = middle + earlier - low;
    for (; at < stop && i < middle && j < right; at++) {
        const bool first = before(from[i], from[j]);
        to[at] = from[first ? i : j];
        i += first;
        j += !first;
    }
    for (int rest = i < middle ? i : j; at < stop; at++) to[at] = from[rest++];
}

// A merge sort by the whole group, in which each work-item writes its own share of every pass.
INLINE void sort_keys(global Key *keys, global Key *spare, int count) {
    const int share = ceil_div(count, ITEMS), begin = min(ITEM * share, count), end = min(begin + share, count);
    global Key *from = keys, *to = spare;
    sync_group();
    for (int sorted = 1; sorted < count; sorted *= 2) {
        for (int at = begin; at < end;) {
            const int left = at & -(2 * sorted), middle = min(left + sorted, count);
            const int right = min(middle + sorted, count), stop = min(right, end);
            merge(from, to, left, middle, right, at, stop);
            at = stop;
        }
        global Key *done = to;
        to = from;
        from = done;
        sync_group();
    }
    for (int at = begin; at < end && from != keys; at++) keys[at] = from[at];
    sync_group();
}

// Macros, so that they serve both a float and a floatv.
#define SIDE(low, high, offset) LARGER((high) - (low) + (offset), 0.0f)
#define AREA(x1, y1, x2, y2, offset) (SIDE(x1, x2, offset) * SIDE(y1, y2, offset))
#define SHARED_AREA(box, x1, y1, x2, y2, offset) \
    AREA(LARGER(x1, box.s0), LARGER(y1, box.s1), SMALLER(x2, box.s2), SMALLER(y2, box.s3), offset)

INLINE float overlap(float4 a, float4 b, Rule rule) {
    const float offset = rule.pixel_offset, shared = SHARED_AREA(a, b.s0, b.s1, b.s2, b.s3, offset);
    const float both = AREA(a.s0, a.s1, a.s2, a.s3, offset) + AREA(b.s0, b.s1, b.s2, b.s3, offset);
    return shared > 0.0f ? shared / (both - shared) : 0.0f;
}

INLINE bool too_close(float closeness, Rule rule) {
    return rule.inclusive ? closeness >= rule.iou_threshold : closeness > rule.iou_threshold;
}

INLINE bool clash(float4 a, float4 b, Rule rule) {
    const float iou = overlap(a, b, rule);
    if (!too_close(iou, rule)) return false;
    if (rule.method != DIOU) return true;
    const float2 apart = ((a.lo + a.hi) - (b.lo + b.hi)) * 0.5f, around = max(a.hi, b.hi) - min(a.lo, b.lo);
    const float distance = apart.x * apart.x + apart.y * apart.y;
    const float diagonal = around.x * around.x + around.y * around.y;
    return too_close(diagonal > 0.0f ? iou - pow(distance / diagonal, rule.beta) : iou, rule);
}

// Kept boxes lie in four planes, `plane` apart, so that a CPU tests LANES of them at once.
INLINE float4 kept_box(global const float *kept, size_t plane, int i) {
    return (float4)(kept[i], kept[plane + i], kept[2 * plane + i], kept[3 * plane + i]);
}

INLINE bool clashes_with_kept(float4 box, global const float *kept, size_t plane, int count, Rule rule) {
    const float offset = rule.pixel_offset, area = AREA(box.s0, box.s1, box.s2, box.s3, offset);
    const float nearly = rule.iou_threshold * 0.999f;
    int i = 0;
    for (; i + LANES <= count; i += LANES) {
        // A sieve without the division. It passes every pair that could clash, and few others.
        const floatv x1 = read_lanes(kept + i), y1 = read_lanes(kept + plane + i);
        const floatv x2 = read_lanes(kept + 2 * plane + i), y2 = read_lanes(kept + 3 * plane + i);
        const floatv shared = SHARED_AREA(box, x1, y1, x2, y2, offset);
        if (!any_lane(!(shared < nearly * (area + AREA(x1, y1, x2, y2, offset) - shared)))) continue;
        for (int lane = 0; lane < LANES; lane++)
            if (clash(box, kept_box(kept, plane, i + lane), rule)) return true;
    }
    for (; i < count; i++)
        if (clash(box, kept_box(kept, plane, i), rule)) return true;
    return false;
}

INLINE void add_survivor(global const Candidate *pile, uint slot, global Key *survivors, global Tally *tally) {
    survivors[atomic_inc(&tally->kept)] = make_key(0, pile, slot);
}

// Hard and DIoU suppression of one run. The group takes a candidate for each work-item, strikes out those
// that earlier boxes suppress, then keeps the first that is left until none is.
INLINE void suppress_hard(global const Candidate *pile, global const Key *run, int size, global float *kept,
                          size_t plane, global Key *survivors, global Tally *tally, Rule rule,
                          local ulong *shared) {
    int count = 0;
    for (int begin = 0; begin < size && count < rule.limit; begin += ITEMS) {
        const uint slot = slot_of(run[min(begin + ITEM, size - 1)]);
        const float4 box = vload4(0, pile[slot].box);
        bool alive = begin + ITEM < size && !clashes_with_kept(box, kept, plane, count, rule);
        ulong first = group_min(alive ? ITEM : ITEMS, shared);
        while (first < ITEMS) {
            if (ITEM == first) {
                kept[count] = box.s0;
                kept[plane + count] = box.s1;
                kept[2 * plane + count] = box.s2;
                kept[3 * plane + count] = box.s3;
                add_survivor(pile, slot, survivors, tally);
                alive = false;
            }
            sync_group();
            alive = alive && !clash(box, kept_box(kept, plane, count), rule);
            count++;
            first = group_min(alive ? ITEM : ITEMS, shared);
        }
    }
}

// A group sorts one image.
kernel void nms_order(global const Candidate *pile, global const Tally *tallies, global Key *keys,
                      global Key *spare, int capacity, int class_aware) {
    const size_t image = get_group_id(0), start = image * capacity;
    const int count = pile_size(tallies + image, capacity);
    pile += start;
    FOR_EACH(slot, 0, count) keys[start + slot] = make_key(class_aware ? pile[slot].class_id : 0, pile, slot);
    sort_keys(keys + start, spare + start, count);
}

// Where the run that starts at `begin` ends.
INLINE int run_end(global const Key *keys, int begin, int count) {
    int low = begin, high = count;
    while (low < high) {
        const int guess = (low + high) / 2;
        if (run_of(keys[guess]) == run_of(keys[begin])) low = guess + 1;
        else high = guess;
    }
    return low;
}

// `teams` groups share one image, and take its runs in turn. kept: [4, images, capacity].
// Survivors' keys go to `spare`, in any order.
kernel void nms_suppress(global Candidate *pile, global Tally *tallies, global const Key *keys,
                         global Key *spare, global float *kept, int capacity, int teams, int method,
                         int inclusive, int limit, float iou_threshold, float score_threshold,
                         float pixel_offset, float beta, float sigma) {
    local ulong shared[GROUP];
    const Rule rule = {method, inclusive, limit, iou_threshold, score_threshold, pixel_offset, beta, sigma};
    const size_t image = get_group_id(0) / teams, start = image * capacity;
    const size_t plane = get_num_groups(0) / teams * capacity;
    const int count = pile_size(tallies + image, capacity), team = get_group_id(0) % teams;
    pile += start;
    keys += start;
    spare += start;

    int begin = 0;
    for (int skipped = 0; skipped < team; skipped++) begin = run_end(keys, begin, count);
    while (begin < count) {
        const int size = run_end(keys, begin, count) - begin;
        if (method == NONE) {
            FOR_EACH(i, 0, size) add_survivor(pile, slot_of(keys[begin + i]), spare, tallies + image);
        } else {
            suppress_hard(pile, keys + begin, size, kept + start + begin, plane, spare, tallies + image, rule,
                          shared);
        }
        for (int skipped = 0; skipped < teams; skipped++) begin = run_end(keys, begin, count);
    }
}

// A group ranks one image's survivors and appends the best `limit` to `survivors`.
// tallies has one more entry, whose `kept` counts the survivors of all images.
kernel void nms_collect(global const Candidate *pile, global Tally *tallies, global Key *keys,
                        global Key *spare, global Candidate *survivors, int capacity, int limit) {
    const size_t image = get_group_id(0), start = image * capacity;
    global Tally *tally = tallies + image;
    const int count = min(tally->kept, limit);
    sort_keys(spare + start, keys + start, tally->kept);
    if (ITEM == 0) {
        tally->kept = count;
        tally->start = atomic_add(&tallies[get_num_groups(0)].kept, count);
    }
    sync_group();
    FOR_EACH(i, 0, count) survivors[tally->start + i] = pile[start + slot_of(spare[start + i])];
}

// Piles up plain arrays: a work-item takes one of `capacity` boxes. classes may be null. A NaN threshold is none.
kernel void nms_load(global const float *boxes, global const float *scores, global const int *classes,
                     global Candidate *pile, global Tally *tallies, int capacity, float score_threshold) {
    const int i = get_global_id(0);
    if (i >= capacity || scores[i] <= score_threshold) return;
    const float4 box = vload4(i, boxes);
    if (isnan(scores[i]) || !is_finite_box(box)) atomic_inc(&tallies->dropped);
    else add_candidate(pile, tallies, capacity, box, scores[i], classes ? classes[i] : 0, i);
}
