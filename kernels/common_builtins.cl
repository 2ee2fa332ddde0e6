// The embedded PoCL calls every built-in function, however small, and saves the vector registers round each call.
// These stand in for the small ones that kernels use in their loops.

#define OVERLOAD static inline __attribute__((always_inline, overloadable))

#define DEFINE_VECTORS_IN(space, type, n)                                                                          \
    OVERLOAD type##n read##n(size_t i, space const type *p) { return *(space const loose_##type##n *)(p + i * n); } \
    OVERLOAD void write##n(type##n v, size_t i, space type *p) { *(space loose_##type##n *)(p + i * n) = v; }
#define DEFINE_VECTORS(type, n)                                                                                    \
    typedef type loose_##type##n __attribute__((ext_vector_type(n), aligned(1), may_alias));                        \
    DEFINE_VECTORS_IN(global, type, n) DEFINE_VECTORS_IN(local, type, n) DEFINE_VECTORS_IN(private, type, n)
#define DEFINE_LENGTHS(type) DEFINE_VECTORS(type, 4) DEFINE_VECTORS(type, 8) DEFINE_VECTORS(type, 16)
DEFINE_LENGTHS(float)
DEFINE_LENGTHS(int)
DEFINE_VECTORS(char, 16)
DEFINE_VECTORS(uchar, 16)
DEFINE_VECTORS(short, 16)
DEFINE_VECTORS(ushort, 16)

#undef vload4
#undef vload8
#undef vload16
#undef vstore4
#undef vstore8
#undef vstore16
#undef convert_float4
#undef convert_float8
#undef convert_float16
#undef convert_int16
#undef convert_uchar16
#undef min
#undef max
#undef isnan
#define vload4 read4
#define vload8 read8
#define vload16 read16
#define vstore4 write4
#define vstore8 write8
#define vstore16 write16
#define convert_float4(v) __builtin_convertvector(v, float4)
#define convert_float8(v) __builtin_convertvector(v, float8)
#define convert_float16(v) __builtin_convertvector(v, float16)
#define convert_int16(v) __builtin_convertvector(v, int16)
#define convert_uchar16(v) __builtin_convertvector(v, uchar16)
#define min MIN
#define max MAX
#define isnan(v) ((v) != (v))

// On x86, one instruction gives the sign of each lane as a bit. The compiler does not find it by itself.
#if defined(__AVX512DQ__)
#define sign_bits __builtin_ia32_cvtd2mask512
#elif defined(__AVX__)
#define sign_bits(v) \
    (__builtin_ia32_movmskps256(as_float8((v).lo)) | __builtin_ia32_movmskps256(as_float8((v).hi)) << 8)
#endif
