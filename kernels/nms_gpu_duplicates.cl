// A hash table of the best candidate of each shape and class, in one image. Identical boxes, such as padding, all lie
// in one cell of a grid. With this table, all but the best of them are suppressed without a search of that cell.

typedef struct {
    global const Candidate *pile;
    global int *links;  // a slot of the pile plus 1, or 0. At least half stay 0
    int size;
} Twins;

INLINE bool is_better(Candidate one, Candidate other) {
    return one.score > other.score || (one.score == other.score && one.index < other.index);
}

INLINE bool are_twins(Candidate one, Candidate other, Rule rule) {
    const bool are_rivals = !rule.class_aware || one.class_id == other.class_id;
    return are_rivals && all(one.box == other.box) && (!ORIENTED || one.angle == other.angle);
}

// Where the search for a candidate's twins starts.
INLINE int first_entry(Twins twins, Candidate own, Rule rule) {
    const uint4 box = as_uint4(own.box + 0.0f);  // the sum turns -0 into 0
    const uint angle = ORIENTED ? as_uint(own.angle + 0.0f) : 0, class_id = rule.class_aware ? own.class_id : 0;
    const uint parts[6] = {box.s0, box.s1, box.s2, box.s3, angle, class_id};
    uint hash = 0;
#pragma unroll
    for (int i = 0; i < 6; i++) hash = (hash ^ hash >> 15 ^ parts[i]) * 0x9e3779b1u;
    return (int)((ulong)hash * (uint)twins.size >> 32);
}

// Enters a candidate, unless a better twin is there, while other work-items enter theirs. None waits for another.
INLINE void list_twin(Twins twins, int slot, Rule rule) {
    const Candidate own = twins.pile[slot];
    int at = first_entry(twins, own, rule), expected = 0;
    for (int link; (link = atomic_cmpxchg(twins.links + at, expected, slot + 1)) != expected;) {
        const Candidate other = twins.pile[link - 1];
        if (!are_twins(own, other, rule)) at = (at + 1) % twins.size;
        else if (is_better(own, other)) expected = link;
        else return;
    }
}

// The slot of the best of a listed candidate and its twins.
INLINE int best_twin(Twins twins, int slot, Rule rule) {
    const Candidate own = twins.pile[slot];
    int at = first_entry(twins, own, rule);
    while (twins.links[at] != slot + 1 && !are_twins(own, twins.pile[twins.links[at] - 1], rule))
        at = (at + 1) % twins.size;
    return twins.links[at] - 1;
}
