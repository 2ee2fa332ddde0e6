// NMS by a whole work-group, on candidates that are sorted best first within each run.

// Shapes in a row lie in five planes, `plane` apart.
typedef struct {
    global float *first;
    size_t plane;
} BoxPlanes;

INLINE Shape read_shape(BoxPlanes planes, int i) {
    global const float *p = planes.first + i;
    const float4 box = (float4)(*p, p[planes.plane], p[2 * planes.plane], p[3 * planes.plane]);
    const Shape shape = {box, ORIENTED ? p[4 * planes.plane] : 0.0f};
    return shape;
}

INLINE void write_shape(BoxPlanes planes, int i, Shape shape) {
    const float parts[5] = {shape.box.s0, shape.box.s1, shape.box.s2, shape.box.s3, shape.covariance};
    for (int k = 0; k < 4 + ORIENTED; k++) planes.first[k * planes.plane + i] = parts[k];
}

// Returns false for most pairs of upright boxes that do not clash. It has no branch, so many such tests run at once.
INLINE bool may_clash(float4 a, float4 b, Rule rule) {
    const float offset = rule.pixel_offset, shared = SHARED_AREA(a, b.s0, b.s1, b.s2, b.s3, offset);
    const float a_area = AREA(a.s0, a.s1, a.s2, a.s3, offset), b_area = AREA(b.s0, b.s1, b.s2, b.s3, offset);
    return !(shared < 0.99f * rule.iou_threshold * DIVISOR(a_area, b_area, shared));
}

// Returns a bit for each of 32 shapes that lies in [first, stop) and clashes with this one.
INLINE uint clashes_among(Shape shape, local const Shape *others, int first, int stop, Rule rule) {
    uint near = 0, found = 0;
#pragma unroll 8
    for (int i = MAX(first, 0); i < MIN(stop, 32); i++)
        near |= (uint)(ORIENTED || may_clash(shape.box, others[i].box, rule)) << i;
    for (uint bit; (bit = near & -near); near ^= bit)
        if (clash(shape, others[31 - clz(bit)], rule)) found |= bit;
    return found;
}

// Returns true if a shape clashes with one of the first `own_count` of the `count` in `planes`. The whole group must
// call this, because it fetches them together.
INLINE bool clashes_with_any(Shape shape, BoxPlanes planes, int own_count, int count, local Shape *fetched, Rule rule) {
    bool found = false;
    for (int begin = 0; begin < count; begin += ITEMS) {
        if (begin + ITEM < count) fetched[ITEM] = read_shape(planes, begin + ITEM);
        sync_group();
        const int stop = MIN(own_count - begin, ITEMS);
        for (int i = 0; i < stop && !found; i += 32) found = clashes_among(shape, fetched + i, 0, stop - i, rule);
        sync_group();
    }
    return found;
}

#define WORDS ((GROUP + 31) / 32)

typedef struct {
    Shape shapes[GROUP];
    uint runs[GROUP], kept[WORDS], dead[WORDS];  // a bit for each work-item
} Round;

INLINE int bits_below(local const uint *bits, int stop) {
    int count = 0;
    for (int word = 0; word * 32 < stop; word++)
        count += popcount(stop - word * 32 < 32 ? bits[word] & ((1u << stop % 32) - 1) : bits[word]);
    return count;
}

// Returns the first work-item whose box is in the same run as this one's.
INLINE int first_in_run(local const Round *round, int item) {
    int first = item;
    for (int step = 512; step; step /= 2)
        if (first >= step && round->runs[first - step] == round->runs[item]) first -= step;
    return first;
}

// A group works down every run at once, a box to each work-item. Each notes the better ones of this round that clash
// with its own. It is dead once one of those is kept, and kept once all of them are dead.
INLINE void suppress_hard(ClassSegment all, BoxPlanes kept, Rule rule, local Round *round) {
    int count = 0;  // in `kept`, which has the kept boxes of the run that the last round ended in
    const int stop = rule.class_aware ? all.size : MIN(all.size, rule.pre_nms_top_k);
    for (int begin = 0; begin < stop && (rule.class_aware || count < rule.max_detections); begin += ITEMS) {
        const int at = MIN(begin + ITEM, all.size - 1), word = ITEM / 32;
        const uint run = run_of(all.keys[at]), bit = 1u << ITEM % 32;
        const Shape shape = shape_of(member(all, at), rule);
        const uint old_run = run_of(all.keys[MAX(begin - 1, 0)]);
        const int top_k = rule.pre_nms_top_k;
        bool open = begin + ITEM < all.size && (at < top_k || run_of(all.keys[at - top_k]) != run);
        open &= !clashes_with_any(shape, kept, open && run == old_run ? count : 0, count, round->shapes, rule);
        round->shapes[ITEM] = shape;
        round->runs[ITEM] = run;
        FOR_EACH(i, 0, WORDS) round->kept[i] = round->dead[i] = 0;
        sync_group();
        if (!open) atomic_or(round->dead + word, bit);
        const int first_rival = open ? first_in_run(round, ITEM) : ITEM;
        uint rivals[WORDS];
#pragma unroll
        for (int w = 0; w < WORDS; w++)
            rivals[w] = clashes_among(shape, round->shapes + 32 * w, first_rival - 32 * w, ITEM - 32 * w, rule);
        for (int decided = 0; decided < ITEMS;) {
            sync_group();
            uint beaten = 0, waiting = 0;
            decided = 0;
#pragma unroll
            for (int w = 0; w < WORDS; w++) {
                beaten |= rivals[w] & round->kept[w];
                waiting |= rivals[w] & ~round->dead[w];
                decided += popcount(round->kept[w] | round->dead[w]);
            }
            sync_group();
            if (open && (beaten || !waiting)) atomic_or((beaten ? round->dead : round->kept) + word, bit);
            open = open && waiting && !beaten;
        }

        const uint last_run = round->runs[ITEMS - 1];
        const int later = bits_below(round->kept, ITEMS) - bits_below(round->kept, ITEM + 1);
        const int first = first_in_run(round, ITEMS - 1);
        count = (last_run == old_run ? count : 0) + bits_below(round->kept, ITEMS) - bits_below(round->kept, first);
        if (round->kept[word] & bit) {
            add_survivor(all, at);
            if (run == last_run) write_shape(kept, count - 1 - later, shape);
        }
        sync_group();
    }
}

// Runs fast NMS, in which a suppressed box still suppresses, so no decision waits for another.
INLINE void suppress_fast(ClassSegment run, BoxPlanes all, Rule rule, local Shape *fetched) {
    FOR_EACH(i, 0, run.size) write_shape(all, i, shape_of(member(run, i), rule));
    sync_group();
    for (int begin = 0; begin < run.size; begin += ITEMS) {
        const int i = MIN(begin + ITEM, run.size - 1), count = METHOD == NONE ? 0 : MIN(begin + ITEMS, run.size) - 1;
        const bool is_beaten = clashes_with_any(read_shape(all, i), all, i, count, fetched, rule);
        if (!is_beaten && i == begin + ITEM) add_survivor(run, i);
    }
}
