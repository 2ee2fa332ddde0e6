// The pile: where candidates wait for NMS, whatever found them. Each image has `capacity` slots and a tally.

typedef struct {  // as plans.CANDIDATE
    float box[4];
    float score;
    int class_id;
    uint index;  // unique in an image; the lower wins a tie, so the order of the pile never matters
} Candidate;

typedef struct {  // as nms.TALLY
    int found;    // may pass the capacity: the host then makes room and starts again
    int dropped;  // rows with a NaN score or a box that is not finite
    int kept;
    int start;  // where the image's survivors begin in the output
} Tally;

INLINE bool is_finite_box(float4 box) { return all(fabs(box) < INFINITY); }

// `pile` and `tally` are one image's.
INLINE void add_candidate(global Candidate *pile, global Tally *tally, int capacity, float4 box, float score,
                          int class_id, uint index) {
    const int slot = atomic_inc(&tally->found);
    if (slot >= capacity) return;
    vstore4(box, 0, pile[slot].box);
    pile[slot].score = score;
    pile[slot].class_id = class_id;
    pile[slot].index = index;
}
