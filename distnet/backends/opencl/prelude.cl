// What kernels may call, with portable.h. Halves are kept as bits, since few devices can compute
// with them.

typedef uchar uint8_t;
typedef ushort uint16_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
typedef ulong uint64_t;
typedef int flag_t;

// A value that two kernels both compute has to round alike in each.
#pragma OPENCL FP_CONTRACT OFF

#define INLINE static inline __attribute__((always_inline))
#define bits_of as_uint
#define float_of as_float

INLINE float from_float16(uint16_t bits) { return vload_half(0, (const half *)&bits); }

INLINE uint16_t to_float16(float value) {
    uint16_t bits;
    vstore_half_rte(value, 0, (half *)&bits);
    return bits;
}

INLINE float gelu_float(float x) { return 0.5f * x * erfc(-0.70710678f * x); }

INLINE float gelu_slope_float(float x) {
    return 0.5f * erfc(-0.70710678f * x) + 0.39894228f * x * exp(-0.5f * x * x);
}

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

INLINE double gelu_double(double x) { return 0.5 * x * erfc(-0.7071067811865476 * x); }

INLINE double gelu_slope_double(double x) {
    return 0.5 * erfc(-0.7071067811865476 * x) + 0.3989422804014327 * x * exp(-0.5 * x * x);
}

#define BY_TYPE(function, x) (sizeof(x) == 8 ? function##_double(x) : function##_float(x))
#define CONSTANT(x, value) ((__typeof__(x))value)
#else
#define CONSTANT(x, value) value##f
#define BY_TYPE(function, x) function##_float(x)
#endif

#define RECIPROCAL(x) (1 / (x))
#define GATE_EXP exp
#define dn_gelu(x) BY_TYPE(gelu, x)
#define dn_gelu_slope(x) BY_TYPE(gelu_slope, x)
