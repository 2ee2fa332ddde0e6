// Arithmetic on a whole `floatv` or `intv`, and across its lanes.

#if LANES == 16
#define LANE_NUMBERS (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#define to_floatv convert_float16
#define to_intv convert_int16
#define DEFINE_FOLD(name, type, combine)                  \
    INLINE type name(type##16 v) {                        \
        const type##8 eight = combine(v.lo, v.hi);        \
        const type##4 four = combine(eight.lo, eight.hi); \
        const type##4 two = combine(four, four.zwxy);     \
        return combine(two, two.yxwz).x;                  \
    }
#else
#define LANE_NUMBERS 0
#define to_floatv (float)
#define to_intv (int)
#define DEFINE_FOLD(name, type, combine) INLINE type name(type v) { return v; }
#endif

#define EITHER(a, b) ((a) | (b))
DEFINE_FOLD(least_float, float, MIN)
DEFINE_FOLD(most_float, float, MAX)
DEFINE_FOLD(sum_of_lanes, float, PLUS)
DEFINE_FOLD(least_int, int, MIN)
DEFINE_FOLD(most_int, int, MAX)
DEFINE_FOLD(any_bits, int, EITHER)

// `bits_of` returns a bit for each lane that is true, and `first_bit` the number of the lowest.
#ifdef sign_bits
INLINE uint bits_of(intv mask) { return sign_bits(mask); }
#define first_bit __builtin_ctz
#else
INLINE uint bits_of(intv mask) { return any_bits(mask & ((intv)(1) << LANE_NUMBERS)); }
INLINE int first_bit(uint bits) { return (as_int((float)(int)(bits & -bits)) >> 23) - 127; }  // clz would be a call
#endif

// Returns LANES values from `at`, of the `count` that x has. Lanes past its end hold anything.
INLINE floatv load_within(global const input_t *x, int at, int count) { return load_run(x + at, 1, count - at, 0.0f); }

// Returns LANES values that lie `step` apart from `at`, which may be negative. Lanes outside x's `count` hold anything.
INLINE floatv load_inside(global const input_t *x, int at, int step, int count) {
#if LANES > 1
    if (step <= 2 && at >= 0 && at + step * LANES <= count) {
        const floatv first = load_lanes(x + at);
        return step == 1 ? first : (floatv)(first.even, load_lanes(x + at + LANES).even);
    }
#endif
    float lanes[LANES];
    for (int i = 0; i < LANES; i++) lanes[i] = load(x, MAX(MIN(at + (long)i * step, count - 1), 0));
    return read_lanes(lanes);
}

#if LANES > 1
// PoCL's own exp leaves a sigmoid at half the speed of a copy. This is 2^n * e^r with |r| <= ln(2) / 2,
// good to 3e-7. It gives 0 below -87 and e^88 above 88, which no probability can tell from the truth.
INLINE floatv exp_lanes(floatv v) {
#pragma OPENCL FP_CONTRACT ON
    const float whole = 12582912.0f;  // adding 1.5 * 2^23 leaves the nearest integer in the low bits
    const floatv capped = v > 88.0f ? 88.0f : v;
    const floatv shifted = capped * M_LOG2E_F + whole;
    const floatv n = shifted - whole;
    const floatv r = (capped - n * 0.693145751953125f) - n * 1.42860677e-6f;  // ln 2 in two parts
    floatv series = r * (1.0f / 720) + 1.0f / 120;
    series = series * r + 1.0f / 24;
    series = series * r + 1.0f / 6;
    series = series * r + 0.5f;
    series = series * r + 1.0f;
    series = series * r + 1.0f;
    return v < -87.0f ? 0.0f : series * as_floatv((as_intv(shifted) + 127) << 23);
}
#else
#define exp_lanes exp
#endif

// Returns the sigmoid of v, from e^-v. The cut-off, at e^87, avoids denormal results, where CPUs are slow.
INLINE floatv sigmoid_from(floatv power) { return 1.0f / (1.0f + (power > 6.076e37f ? INFINITY : power)); }
INLINE floatv sigmoid_lanes(floatv v) { return sigmoid_from(exp_lanes(-v)); }
