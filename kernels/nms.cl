// Non-maximum suppression of a pile, in three launches that take their counts from the tallies:
//   nms_order     sorts each image's candidates into runs of rivals (a class, or all), best first;
//   nms_suppress  works down each run, testing a candidate against the boxes kept so far;
//   nms_collect   ranks each image's survivors and packs them for one read.
// Memory is linear in the candidates. pile, keys, spare: [images, capacity]. tallies: [images].

#include "overlap.cl"
#include "sort.cl"

// From the top: the run, the rank of the score, the candidate's index, its slot in the pile.
INLINE Key make_key(uint run, global const Candidate *pile, uint slot) {
    const ulong rank = rank_key(pile[slot].score, pile[slot].index);
    return (Key)((ulong)run << 32 | rank >> 32, rank << 32 | slot);
}
INLINE uint run_of(Key key) { return key.x >> 32; }
INLINE uint slot_of(Key key) { return (uint)key.y; }

// An overflowing pile is left alone.
INLINE int pile_size(global const Tally *tally, int capacity) {
    return tally->found > capacity ? 0 : tally->found;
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

typedef struct {  // one run of rivals, and where its survivors' keys go
    global Candidate *pile;
    global Tally *tally;
    global const Key *keys;
    global Key *survivors;
    int size;
} Run;

INLINE global Candidate *member(Run run, int i) { return run.pile + slot_of(run.keys[i]); }

INLINE void add_survivor(Run run, int i) {
    run.survivors[atomic_inc(&run.tally->kept)] = make_key(0, run.pile, slot_of(run.keys[i]));
}

// The group takes a candidate for each work-item, strikes out those that earlier boxes suppress, then keeps
// the first that is left until none is.
INLINE void suppress_hard(Run run, Shelf kept, Rule rule, local ulong *shared) {
    int count = 0;
    for (int begin = 0; begin < run.size && count < rule.limit; begin += ITEMS) {
        const Shape shape = shape_of(member(run, min(begin + ITEM, run.size - 1)), rule);
        bool alive = begin + ITEM < run.size && !clashes_with_shelf(shape, kept, count, rule);
        ulong first = group_min(alive ? ITEM : ITEMS, shared);
        while (first < ITEMS) {
            if (ITEM == first) {
                shelve(kept, count, shape);
                add_survivor(run, begin + ITEM);
                alive = false;
            }
            sync_group();
            alive = alive && !clash(shape, shelved(kept, count), rule);
            count++;
            first = group_min(alive ? ITEM : ITEMS, shared);
        }
    }
}

// A suppressed box still suppresses, so no decision waits for another.
INLINE void suppress_fast(Run run, Shelf all, Rule rule) {
    FOR_EACH(i, 0, run.size) shelve(all, i, shape_of(member(run, i), rule));
    sync_group();
    FOR_EACH(i, 0, run.size)
        if (rule.method == NONE || !clashes_with_shelf(shelved(all, i), all, i, rule)) add_survivor(run, i);
}

// Each round lowers the scores by the last choice, and chooses the best that is left.
// `scores` is a sixth plane, with NaN for the boxes that are chosen or discarded.
INLINE void suppress_soft(Run run, Shelf all, Rule rule, local ulong *shared) {
    global float *scores = all.first + 5 * all.plane;
    FOR_EACH(i, 0, run.size) {
        shelve(all, i, shape_of(member(run, i), rule));
        scores[i] = member(run, i)->score;
    }
    sync_group();
    int chosen = run.size ? 0 : -1;
    for (int count = 0; chosen >= 0 && count < rule.limit; count++) {
        const Shape last = shelved(all, chosen);
        ulong best = ULONG_MAX;
        float best_score = -1.0f;
        uint best_at = UINT_MAX;
        FOR_EACH(i, 0, run.size) {
            float score = scores[i];
            if (isnan(score)) continue;
            if (i == chosen) {
                member(run, i)->score = score;
                add_survivor(run, i);
            }
            const float closeness = overlap(last, shelved(all, i), rule);
            if (rule.method == LINEAR && too_close(closeness, rule)) score *= 1.0f - closeness;
            if (rule.method == GAUSSIAN && closeness > 0.0f) score *= exp(-closeness * closeness / rule.sigma);
            scores[i] = score = i == chosen || score <= rule.score_threshold ? NAN : score;
            if (score >= best_score && rank_key(score, member(run, i)->index) < best) {
                best = rank_key(score, member(run, i)->index);
                best_score = score;
                best_at = i;
            }
        }
        const ulong winner = group_min(best, shared);
        chosen = (int)group_min(best == winner ? best_at : UINT_MAX, shared);
    }
}

// A group sorts one image.
kernel void nms_order(global const Rule *rule, global const Candidate *pile, global const Tally *tallies,
                      global Key *keys, global Key *spare, int capacity) {
    const size_t image = get_group_id(0), start = image * capacity;
    const int count = pile_size(tallies + image, capacity);
    pile += start;
    FOR_EACH(slot, 0, count) keys[start + slot] = make_key(rule->class_aware ? pile[slot].class_id : 0, pile, slot);
    sort_keys(keys + start, spare + start, count);
}

// `teams` groups share one image, and take its runs in turn. shelves: [6, images, capacity].
// Survivors' keys go to `spare`, in any order. The METHOD macro leaves no barrier under a branch.
kernel void nms_suppress(global const Rule *rule, global Candidate *pile, global Tally *tallies,
                         global const Key *keys, global Key *spare, global float *shelves, int capacity,
                         int teams) {
    local ulong shared[GROUP];
    const size_t image = get_group_id(0) / teams, start = image * capacity;
    const int count = pile_size(tallies + image, capacity), team = get_group_id(0) % teams;
    Rule fixed = *rule;
    fixed.method = METHOD;
    fixed.oriented = ORIENTED;
    keys += start;

    int begin = 0;
    for (int skipped = 0; skipped < team; skipped++) begin = run_end(keys, begin, count);
    while (begin < count) {
        const int size = min(run_end(keys, begin, count) - begin, fixed.depth);
        const Run run = {pile + start, tallies + image, keys + begin, spare + start, size};
        const Shelf shelf = {shelves + start + begin, get_num_groups(0) / teams * capacity};
        if (METHOD == HARD || METHOD == DIOU) suppress_hard(run, shelf, fixed, shared);
        else if (METHOD == FAST || METHOD == NONE) suppress_fast(run, shelf, fixed);
        else suppress_soft(run, shelf, fixed, shared);
        for (int skipped = 0; skipped < teams; skipped++) begin = run_end(keys, begin, count);
    }
}

// A group ranks one image's survivors and appends the best of them to `survivors`.
// tallies has one more entry, whose `kept` counts the survivors of all images.
kernel void nms_collect(global const Rule *rule, global const Candidate *pile, global Tally *tallies,
                        global Key *keys, global Key *spare, global Candidate *survivors, int capacity) {
    const size_t image = get_group_id(0), start = image * capacity;
    global Tally *tally = tallies + image;
    const int count = min(tally->kept, rule->limit);
    sort_keys(spare + start, keys + start, tally->kept);
    if (ITEM == 0) {
        tally->kept = count;
        tally->start = atomic_add(&tallies[get_num_groups(0)].kept, count);
    }
    sync_group();
    FOR_EACH(i, 0, count) survivors[tally->start + i] = pile[start + slot_of(spare[start + i])];
}
