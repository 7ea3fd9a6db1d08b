// The end of a prelude that is the same in C, CUDA C and OpenCL C. What comes before it defines
// the integer types, INLINE, bits_of and float_of.

#define QUOTIENT(index, divisor) ((index_t)((unsigned_index_t)(index) / (divisor)))
#define MODULO(index, divisor) ((index_t)((unsigned_index_t)(index) % (divisor)))
#define CLAMP(index, last) ((index) < 0 ? 0 : (index) > (last) ? (last) : (index))

// A NaN wins, as in NumPy.
#define dn_max(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define dn_min(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))
#define dn_sum(a, b) ((a) + (b))
#define dn_relu(x) ((x) < 0 ? 0 : (x))

// The prelude defines RECIPROCAL and GATE_EXP, and CONSTANT, which gives a number the type of x.
#define dn_sigmoid(x) RECIPROCAL(1 + GATE_EXP(-(x)))
#define dn_silu(x) ((x) * dn_sigmoid(x))
#define dn_silu_slope(x) (dn_sigmoid(x) * (1 + (x) * (1 - dn_sigmoid(x))))

// GELU's tanh form is x times the sigmoid of a cubic.
#define GATE_LINEAR(x) CONSTANT(x, 1.5957691216057308)
#define GATE_CUBIC(x) CONSTANT(x, 0.07135481627260025)
#define GATE(x) dn_sigmoid((x) * (GATE_LINEAR(x) + GATE_CUBIC(x) * (x) * (x)))
#define dn_gelu_tanh(x) ((x) * GATE(x))
#define dn_gelu_tanh_slope(x) \
    (GATE(x) * (1 + (x) * (1 - GATE(x)) * (GATE_LINEAR(x) + 3 * GATE_CUBIC(x) * (x) * (x))))

INLINE float from_bfloat16(uint16_t bits) { return float_of((uint32_t)bits << 16); }

#ifndef HAS_BFLOAT16
INLINE uint16_t to_bfloat16(float value) {
    const uint32_t bits = bits_of(value);
    const uint32_t nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return value != value ? 0x7FC0 : nearest_even;
}
#endif

#ifndef __CUDACC_RTC__
// As in NumPy, these round down, and give 0 for a divisor of 0.
INLINE int64_t dn_remainder(int64_t a, int64_t b) {
    const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE int64_t dn_floor_divide(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return (uint64_t)a * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
#endif

INLINE int32_t dn_hash(uint32_t key, uint32_t counter) {
    uint32_t bits = (key ^ counter * 0x9E3779B9u) + 0x7F4A7C15u;
    bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
    return bits ^ bits >> 16;
}
