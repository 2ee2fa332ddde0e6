// Helpers that the loader puts before every kernel file.
//
// One source serves every device, shaped by three macros from the runtime's tuning:
//   GROUP  the most work-items in a group: 1 on a CPU, where a group is a plain loop on one core.
//          A launch may have fewer, and any number gives the same result.
//   LANES  the floats in a `floatv`: 16 on a CPU, 1 on a GPU, whose work-items are its lanes.
//   RUNS   the `floatv`s that a work-item scans at a stretch: many on a CPU, 1 on a GPU.
// A program is built for one `input_t`, the stored type of its main tensor. Arithmetic is always float32.

// Bin edges and overlaps must round alike on every device, so nothing fuses unless it asks to.
#pragma OPENCL FP_CONTRACT OFF

#ifdef __clang__
#pragma clang diagnostic ignored "-Weverything"  // not every driver heeds -w, and macros make constant conditions
#endif

#if LANES > 1 && defined(__clang__)
#include "common_builtins.cl"
#endif

#ifdef INPUT_HALF
#define load(p, i) vload_half(i, p)
#define load4(p) vload_half4(0, p)
#define load4_aligned(p) vloada_half4(0, p)
#define load8(p) vload_half8(0, p)
#define load16(p) vload_half16(0, p)
#else
#define load(p, i) ((float)(p)[i])
#define load4(p) convert_float4(vload4(0, p))
#define load4_aligned(p) (*(global const float4 *)(p))
#define load8(p) convert_float8(vload8(0, p))
#define load16(p) convert_float16(vload16(0, p))
#endif

#if LANES == 16
typedef float16 floatv;
typedef int16 intv;
#define as_floatv as_float16
#define as_intv as_int16
#define load_lanes load16
#define read_lanes(p) vload16(0, p)
#define write_lanes(v, p) vstore16(v, 0, p)
static inline bool any_lane(int16 mask) {
#ifdef sign_bits
    return sign_bits(mask);
#else
    const int8 eight = mask.lo | mask.hi;
    const long2 two = as_long2(eight.lo | eight.hi);
    return (two.x | two.y) != 0;
#endif
}
#else
typedef float floatv;
typedef int intv;
#define as_floatv as_float
#define as_intv as_int
#define load_lanes(p) load(p, 0)
#define read_lanes(p) (*(p))
#define write_lanes(v, p) (*(p) = (v))
#define any_lane(mask) (mask)
#endif

#if GROUP == 1
#define ITEM 0
#define ITEMS 1
#define sync_group()
// PoCL puts barriers of its own into a loop that it can tell is the same for a whole group. That makes the build slow,
// and 7.1 has made wrong code of it. It cannot tell when the loop depends on a global id.
#undef get_group_id
#define get_group_id get_global_id
#else
#define ITEM ((int)get_local_id(0))
#define ITEMS ((int)get_local_size(0))
#define sync_group() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif

// The group shares out [begin, end): one value at a time, or a run of LANES.
#define FOR_EACH(i, begin, end) for (int i = (begin) + ITEM; i < (end); i += ITEMS)
#define FOR_EACH_RUN(i, begin, end) for (int i = (begin) + ITEM * LANES; i < (end); i += ITEMS * LANES)

// The same for two axes, without dividing where one work-item has them all.
#if GROUP == 1
#define FOR_EACH_2D(i, rows, j, columns) for (int i = 0; i < (rows); i++) for (int j = 0; j < (columns); j++)
#else
#define FOR_EACH_2D(i, rows, j, columns) \
    for (int at_ = ITEM, i, j; \
         at_ < (rows) * (columns) && (i = at_ / (uint)(columns), j = at_ - i * (columns), true); at_ += ITEMS)
#endif

// PoCL calls a library for fmax and fmin. These give b when either is NaN.
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

#define INLINE static inline __attribute__((always_inline))

// For a long function with several callers. With PoCL, a copy in each would double the time of the first build.
#if LANES > 1 && defined(POCL_DEVICE_ADDRESS_BITS)
#define LARGE static __attribute__((noinline))
#else
#define LARGE INLINE
#endif

INLINE int ceil_div(int a, int b) { return (a + b - 1) / b; }

// Returns up to LANES values that lie `step` apart. Lanes from `count` on hold `fill`.
INLINE floatv load_run(global const input_t *p, int step, int count, float fill) {
    if (step == 1 && count >= LANES) return load_lanes(p);
    float lanes[LANES];
    for (int i = 0; i < LANES; i++) lanes[i] = i < count ? load(p, i * step) : fill;
    return read_lanes(lanes);
}

// Stores the first `count` lanes, or all if there are fewer.
INLINE void store_run(floatv v, global float *p, int count) {
    if (count >= LANES) {
        write_lanes(v, p);
        return;
    }
    float lanes[LANES];
    write_lanes(v, lanes);
    for (int i = 0; i < count; i++) p[i] = lanes[i];
}

// Returns a number that rises as `value` falls. Not for NaN.
INLINE uint rank_of(float value) {
    const uint bits = as_uint(value == 0.0f ? 0.0f : value);
    return bits >> 31 ? bits : bits ^ 0x7fffffffu;
}

// The same, with the lower index first among equals.
INLINE ulong rank_key(float value, uint index) { return (ulong)rank_of(value) << 32 | index; }

// Reductions over a group of any size. Every work-item calls them, and gets the result.
#define DEFINE_REDUCTION(name, type, combine)                                                      \
    INLINE type name(type value, local type *shared) {                                             \
        shared[ITEM] = value;                                                                      \
        sync_group();                                                                              \
        for (int left = ITEMS; left > 1; left = (left + 1) / 2) {                                  \
            const int other = ITEM + (left + 1) / 2;                                               \
            if (other < left) shared[ITEM] = combine(shared[ITEM], shared[other]);                 \
            sync_group();                                                                          \
        }                                                                                          \
        value = shared[0];                                                                         \
        sync_group();                                                                              \
        return value;                                                                              \
    }
#define PLUS(a, b) ((a) + (b))
DEFINE_REDUCTION(group_min, ulong, MIN)
DEFINE_REDUCTION(group_sum, float, PLUS)
