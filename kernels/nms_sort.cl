// Sorting the distinct 128-bit keys of an image's candidates in global memory, by one work-group.

typedef ulong2 Key;

// From the top: the run, the rank of the score, the candidate's index, its slot in the candidate list.
INLINE Key make_key(uint run, global const Candidate *candidates, uint slot) {
    return (Key)((ulong)run << 32 | rank_of(candidates[slot].score), (ulong)candidates[slot].index << 32 | slot);
}
INLINE uint run_of(Key key) { return key.x >> 32; }
INLINE uint slot_of(Key key) { return (uint)key.y; }

INLINE bool before(Key a, Key b) { return (a.x < b.x) | ((a.x == b.x) & (a.y < b.y)); }

// Writes outputs [at, stop) of the merge of from[left, middle) and from[middle, right).
INLINE void merge(global const Key *from, global Key *to, int left, int middle, int right, int at, int stop) {
    // Bisect for how many of the earlier outputs came from the left.
    const int earlier = at - left;
    int low = MAX(0, earlier - (right - middle)), high = MIN(earlier, middle - left);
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

#define BLOCK (GROUP == 1 ? 4 : GROUP < 256 ? 16 : 256)

// Each key finds its place in its block by counting. Then each work-item writes its share of every merging pass.
static void merge_sort(global Key *keys, global Key *spare, int count) {
    sync_group();
    FOR_EACH(i, 0, count) {
        const Key key = keys[i];
        int place = i & -BLOCK;
        for (int other = place, stop = MIN(place + BLOCK, count); other < stop; other++)
            place += before(keys[other], key);
        spare[place] = key;
    }
    sync_group();
    const int share = ceil_div(count, ITEMS), begin = MIN(ITEM * share, count), end = MIN(begin + share, count);
    global Key *from = spare, *to = keys;
    for (int sorted = BLOCK; sorted < count; sorted *= 2) {
        for (int at = begin; at < end;) {
            const int left = at & -(2 * sorted), middle = MIN(left + sorted, count);
            const int right = MIN(middle + sorted, count), stop = MIN(right, end);
            merge(from, to, left, middle, right, at, stop);
            at = stop;
        }
        global Key *done = to;
        to = from;
        from = done;
        sync_group();
    }
    FOR_EACH(i, 0, from != keys ? count : 0) keys[i] = from[i];
    sync_group();
}

#if GROUP == 1
// Sorts by the bytes of the upper half that vary, which is faster on one core. The sort is stable.
static void sort_by_upper_half(global Key *keys, global Key *spare, int count) {
    ulong varying = 0;
    for (int i = 1; i < count; i++) varying |= keys[i].x ^ keys[0].x;
    global Key *from = keys, *to = spare;
    for (int shift = 0; shift < 64; shift += 8) {
        if (!(varying >> shift & 255)) continue;
        int places[256] = {0};
        for (int i = 0; i < count; i++) places[from[i].x >> shift & 255]++;
        for (int byte = 0, sum = 0; byte < 256; byte++) {
            sum += places[byte];
            places[byte] = sum - places[byte];
        }
        for (int i = 0; i < count; i++) to[places[from[i].x >> shift & 255]++] = from[i];
        global Key *done = to;
        to = from;
        from = done;
    }
    for (int i = 0; from != keys && i < count; i++) keys[i] = from[i];
}

static void sort_keys(global Key *keys, global Key *spare, int count) {
    const bool is_short = count < 64;
    if (!is_short) sort_by_upper_half(keys, spare, count);
    for (int begin = 0, end = 1; begin < count; begin = end++) {
        while (end < count && (is_short || keys[end].x == keys[begin].x)) end++;
        if (end - begin > 1) merge_sort(keys + begin, spare + begin, end - begin);
    }
}
#else
#define sort_keys merge_sort
#endif
