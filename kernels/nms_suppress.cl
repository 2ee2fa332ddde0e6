// What NMS shares on all devices: one image's candidates, sorted into runs that compete (a class, or all), and the
// boxes that are kept. A CPU suppresses with `nms_cpu_image.cl`, and a GPU with `nms_gpu_rounds.cl` or
// `nms_gpu_soft.cl`.

#include "nms_overlap.cl"
#include "nms_grid.cl"
#include "nms_sort.cl"
#include "nms_z_order.cl"

// Returns the key by which a candidate is sorted into its run of rivals: a class, or all.
INLINE Key rival_key(global const Candidate *candidates, int slot, Rule rule, bool by_score) {
    const uint run = rule.class_aware ? candidates[slot].class_id : 0;
    return by_score ? make_key(run, candidates, slot) : (Key)((ulong)run << 32, slot);
}

// Returns where the run that starts at `begin` ends.
INLINE int run_end(global const Key *keys, int begin, int count) {
    int low = begin, high = count;
    while (low < high) {
        const int guess = (low + high) / 2;
        if (run_of(keys[guess]) == run_of(keys[begin])) low = guess + 1;
        else high = guess;
    }
    return low;
}

typedef struct {  // some sorted candidates, and where the keys of those that survive go
    global Candidate *candidates;
    global Tally *tally;
    global Key *keys;
    global Key *survivors;
    int size;
} ClassSegment;

INLINE global Candidate *member(ClassSegment run, int i) { return run.candidates + slot_of(run.keys[i]); }

INLINE void add_survivor(ClassSegment run, int i) {
    const int place = GROUP == 1 ? run.tally->kept++ : atomic_inc(&run.tally->kept);
    run.survivors[place] = make_key(0, run.candidates, slot_of(run.keys[i]));
}

INLINE float2 size_of(float4 box, Rule rule) { return ORIENTED ? box.hi : box.hi - box.lo + rule.pixel_offset; }

#define SIZE_SAMPLE 32

// Sorts a run of at least SIZE_SAMPLE boxes so that neighbours come together. Any order gives the same result.
INLINE void sort_by_place(ClassSegment run, global Key *spare, Rule rule) {
    int2 logs = 0;  // their mean is not swayed by one vast box
    int count = 0;
    for (int i = 0; i < SIZE_SAMPLE; i++) {
        const float2 size = size_of(member(run, i * (run.size / SIZE_SAMPLE))->box, rule);
        if (size.x > 0.0f && size.y > 0.0f) logs += log_of(size) / SIZE_SAMPLE, count++;
    }
    const float2 usual_size = as_float2(logs / MAX(count, 1) * SIZE_SAMPLE);
    sync_group();
    FOR_EACH(i, 0, run.size) {
        const float4 box = member(run, i)->box;
        run.keys[i].x = z_order(ORIENTED ? box.lo : box.lo * 0.5f + box.hi * 0.5f, size_of(box, rule), usual_size);
    }
#if GROUP == 1
    sort_by_upper_half(run.keys, spare, run.size);
#else
    sort_keys(run.keys, spare, run.size);
#endif
}

#if GROUP == 1
#include "nms_cpu_image.cl"
#else
#include "nms_gpu_rounds.cl"
#include "nms_gpu_soft.cl"
#endif
