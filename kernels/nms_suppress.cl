// One image's candidates, sorted into runs of rivals, and its survivors. A CPU suppresses among them with `nms_cpu_tree.cl`,
// and a GPU with `nms_gpu_rounds.cl`.

#include "nms_overlap.cl"
#include "nms_grid.cl"
#include "nms_sort.cl"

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

typedef struct {  // some sorted candidates, and where the keys of those that survive go
    global Candidate *pile;
    global Tally *tally;
    global Key *keys;
    global Key *survivors;
    int size;
} ClassSegment;

INLINE global Candidate *member(ClassSegment run, int i) { return run.pile + slot_of(run.keys[i]); }

INLINE void add_survivor(ClassSegment run, int i) {
    const int place = GROUP == 1 ? run.tally->kept++ : atomic_inc(&run.tally->kept);
    run.survivors[place] = make_key(0, run.pile, slot_of(run.keys[i]));
}

#if GROUP == 1
#include "nms_cpu_tree.cl"
#else
#include "nms_gpu_rounds.cl"
#endif
