// What the pooling kernels share. They are built for the AVERAGE or the maximum, which NaN never wins.
// `pool.cl` does any pooling. The other files have faster kernels for common cases, and take only NCHW:
// x: [planes, height, width]. y: [planes, out_height, out_width].

#include "common_lanes.cl"

#if AVERAGE
#define NEUTRAL 0.0f
#define JOIN PLUS
#else
#define NEUTRAL (-INFINITY)
#define JOIN MAX
#endif

// What an average is divided by, along one axis of windows that begin at `start`. A macro, for an int or a floatv.
#define COUNTED(start, window, size, pad_after) \
    (MIN((start) + (window), (size) + (count_include_pad ? pad_after : 0)) - \
     MAX(start, count_include_pad ? INT_MIN : 0))

// On a CPU, the commonest square windows get a program of their own, built for their SIDE, whose loops are unrolled.
// PoCL unrolls only where it is told to.
#if SIDE
#define WINDOW(length) SIDE
#define FOR_WINDOW(k, from, length) _Pragma("unroll") for (int k = from; k < SIDE; k++)
#else
#define WINDOW(length) (length)
#define FOR_WINDOW(k, from, length) for (int k = from; k < (length); k++)
#endif
