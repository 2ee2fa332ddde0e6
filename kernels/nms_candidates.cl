// The candidate list: where candidates wait for NMS, whatever found them. Each image has `capacity` slots and a tally.

typedef struct {  // as selection.CANDIDATE
    float4 box;
    float angle, score;
    int class_id;
    uint index;  // unique in an image; the lower wins a tie, so the order of the candidate list never matters
} Candidate;

// There is a tally for each image, and one more whose `kept` counts for all. The survivors of all images follow
// them in the same buffer, so that one read fetches everything.
typedef struct {  // as nms._TALLY, and as large as a Candidate
    int found;    // may pass the capacity: the host then makes room and starts again
    int dropped;  // rows with a NaN score or a box that is not finite
    int kept;
    int start;  // where the image's survivors begin
    int open;   // what the prefilter left undecided
    int cut;    // candidates that `keep_best` took out of the candidate list
    int spare[2];
} Tally;

INLINE global Candidate *survivors_of(global Tally *tallies, int images) {
    return (global Candidate *)(tallies + images + 1);
}

// Returns the number of an image's candidates, or 0 if they overflowed.
INLINE int count_candidates(global const Tally *tally, int capacity) {
    return tally->found > capacity ? 0 : tally->found;
}

// Adds one work-item's candidates to an image's list. They go in LANES at a time, because cores that take turns at
// a counter slow each other.
typedef struct {
    global Candidate *slots;
    global Tally *tally;
    int capacity, held;
    Candidate waiting[LANES];
} CandidateWriter;

INLINE void open_writer(CandidateWriter *writer, global Candidate *candidates, global Tally *tallies, int capacity,
                        int image) {
    writer->slots = candidates + (size_t)image * capacity;
    writer->tally = tallies + image;
    writer->capacity = capacity;
    writer->held = 0;
}

// Writes out the candidates that are waiting. A work-item must call this last.
INLINE void flush_writer(CandidateWriter *writer) {
    if (!writer->held) return;
    const int first = atomic_add(&writer->tally->found, writer->held);
    for (int i = 0; i < writer->held && first < writer->capacity - i; i++)
        writer->slots[first + i] = writer->waiting[i];
    writer->held = 0;
}

INLINE bool is_finite(Candidate c) {
    const float4 zeros = c.box * 0.0f;  // or NaN
    return zeros.s0 + zeros.s1 + zeros.s2 + zeros.s3 + c.angle * 0.0f == 0.0f && c.score == c.score;
}

INLINE void add_candidate(CandidateWriter *writer, Candidate candidate) {
    writer->waiting[LANES > 1 ? writer->held : 0] = candidate;
    if (++writer->held == LANES) flush_writer(writer);
}

INLINE void add_if_finite(CandidateWriter *writer, Candidate candidate) {
    if (is_finite(candidate)) add_candidate(writer, candidate);
    else atomic_inc(&writer->tally->dropped);
}

// A work-item's stretch of one of some blocks of `count` things: RUNS * LANES of them, or none past the last block.
typedef struct {
    int block, begin, end;
} Stretch;

INLINE Stretch my_stretch(int blocks, int count) {
    const int parts = ceil_div(count, RUNS * LANES), block = get_global_id(0) / parts;
    const int begin = get_global_id(0) % parts * RUNS * LANES;
    const Stretch own = {block, begin, block < blocks ? MIN(begin + RUNS * LANES, count) : 0};
    return own;
}

INLINE float4 corners_of(float2 centre, float2 size) {
    return (float4)(centre - size * 0.5f, centre + size * 0.5f);
}

// SSD's rule: `change` moves a prior's centre in units of its size, and multiplies its size by e^change.
INLINE float4 change_prior(float4 prior, float4 change) {
    const float2 size = prior.hi - prior.lo;
    return corners_of((prior.lo + prior.hi) * 0.5f + change.lo * size, exp(change.hi) * size);
}

// Clips a box to the picture. Unlike clamp, this keeps NaN.
INLINE float4 clip_box(float4 box, float width, float height) {
    const float4 most = (float4)(width, height, width, height);
    return box < 0.0f ? 0.0f : box > most ? most : box;
}
