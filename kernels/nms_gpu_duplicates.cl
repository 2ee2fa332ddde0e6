// A hash table of the best candidate of each shape and class, in one image. Identical boxes, such as padding, all lie
// in one cell of a grid. With this table, all but the best of them are suppressed without a search of that cell.

typedef struct {
    global const Candidate *candidates;
    global int *links;  // a slot of the candidate list plus 1, or 0. At least half stay 0
    int size;
} Duplicates;

INLINE bool is_better(Candidate one, Candidate other) {
    return one.score > other.score || (one.score == other.score && one.index < other.index);
}

INLINE bool are_duplicates(Candidate one, Candidate other, Rule rule) {
    const bool are_rivals = !rule.class_aware || one.class_id == other.class_id;
    return are_rivals && all(one.box == other.box) && (!ORIENTED || one.angle == other.angle);
}

// Returns where the search for a candidate's duplicates starts.
INLINE int first_entry(Duplicates duplicates, Candidate own, Rule rule) {
    const uint4 box = as_uint4(own.box + 0.0f);  // the sum turns -0 into 0
    const uint angle = ORIENTED ? as_uint(own.angle + 0.0f) : 0, class_id = rule.class_aware ? own.class_id : 0;
    const uint parts[6] = {box.s0, box.s1, box.s2, box.s3, angle, class_id};
    uint hash = 0;
#pragma unroll
    for (int i = 0; i < 6; i++) hash = (hash ^ hash >> 15 ^ parts[i]) * 0x9e3779b1u;
    return (int)((ulong)hash * (uint)duplicates.size >> 32);
}

// Enters a candidate, unless a better duplicate is there, while other work-items enter theirs. None waits for another.
INLINE void list_duplicate(Duplicates duplicates, int slot, Rule rule) {
    const Candidate own = duplicates.candidates[slot];
    int at = first_entry(duplicates, own, rule), expected = 0;
    for (int link; (link = atomic_cmpxchg(duplicates.links + at, expected, slot + 1)) != expected;) {
        const Candidate other = duplicates.candidates[link - 1];
        if (!are_duplicates(own, other, rule)) at = (at + 1) % duplicates.size;
        else if (is_better(own, other)) expected = link;
        else return;
    }
}

// Returns the slot of the best of a listed candidate and its duplicates.
INLINE int best_duplicate(Duplicates duplicates, int slot, Rule rule) {
    const Candidate own = duplicates.candidates[slot];
    int at = first_entry(duplicates, own, rule);
    while (duplicates.links[at] != slot + 1 &&
           !are_duplicates(own, duplicates.candidates[duplicates.links[at] - 1], rule))
        at = (at + 1) % duplicates.size;
    return duplicates.links[at] - 1;
}
