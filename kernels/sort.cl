// Sorting 128-bit keys in global memory, by one work-group.

typedef ulong2 Key;

INLINE bool before(Key a, Key b) { return (a.x < b.x) | ((a.x == b.x) & (a.y < b.y)); }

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
