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

INLINE bool clashes_with_any(Shape shape, BoxPlanes planes, int count, Rule rule) {
    for (int i = 0; i < count; i++)
        if (clash(shape, read_shape(planes, i), rule)) return true;
    return false;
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
        open = open && !clashes_with_any(shape, kept, run == old_run ? count : 0, rule);
        round->shapes[ITEM] = shape;
        round->runs[ITEM] = run;
        FOR_EACH(i, 0, WORDS) round->kept[i] = round->dead[i] = 0;
        sync_group();
        if (!open) atomic_or(round->dead + word, bit);
        uint rivals[WORDS];
#pragma unroll
        for (int w = 0; w < WORDS; w++) {
            rivals[w] = 0;
            for (int other = MIN(ITEM, w * 32 + 32) - 1; open && other >= w * 32 && round->runs[other] == run; other--)
                rivals[w] |= (uint)clash(shape, round->shapes[other], rule) << other % 32;
        }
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
        int first = ITEMS - 1;
        for (int step = 512; step; step /= 2)
            if (first >= step && round->runs[first - step] == last_run) first -= step;
        count = (last_run == old_run ? count : 0) + bits_below(round->kept, ITEMS) - bits_below(round->kept, first);
        if (round->kept[word] & bit) {
            add_survivor(all, at);
            if (run == last_run) write_shape(kept, count - 1 - later, shape);
        }
        sync_group();
    }
}

// Runs fast NMS, in which a suppressed box still suppresses, so no decision waits for another.
INLINE void suppress_fast(ClassSegment run, BoxPlanes all, Rule rule) {
    FOR_EACH(i, 0, run.size) write_shape(all, i, shape_of(member(run, i), rule));
    sync_group();
    FOR_EACH(i, 0, run.size)
        if (rule.method == NONE || !clashes_with_any(read_shape(all, i), all, i, rule)) add_survivor(run, i);
}
