// What generated kernels may call. It includes no header, since NVRTC spends most of its time on
// those, and a machine with only a driver has none.

typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
typedef bool flag_t;

#define INLINE static __device__ __forceinline__
#define INFINITY __int_as_float(0x7F800000)
#define NAN __int_as_float(0x7FC00000)

#define bits_of __float_as_uint
#define float_of __uint_as_float

// A kernel that starts early is set up while the one before it still runs, and has to wait here.
// Its operands are not __restrict__, which would let the compiler read them before the wait.
INLINE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE float from_float16(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE uint16_t to_float16(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

#if __CUDA_ARCH__ >= 800
#define HAS_BFLOAT16
INLINE uint16_t to_bfloat16(float value) {
    uint16_t bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

// For activations, the hardware's approximations are good to a few units in the last place.
INLINE double quick_exp(double x) { return exp(x); }
INLINE double quick_reciprocal(double x) { return 1 / x; }

INLINE float quick_exp(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(1.44269504f * x));
    return power;
}

INLINE float quick_reciprocal(float x) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(x));
    return inverse;
}

#define CONSTANT(x, value) ((decltype(+(x)))value)
#define RECIPROCAL quick_reciprocal
#define GATE_EXP quick_exp

template <typename Float> INLINE Float bell(Float x) { return quick_exp((Float)-0.5 * x * x); }

INLINE double normal_cdf(double x) { return normcdf(x); }

// Formula 7.1.26 of Abramowitz and Stegun, halved. It is within 1e-7 at half the cost of erff.
INLINE float normal_cdf(float x) {
    const float t = quick_reciprocal(fmaf(0.23164189f, fabsf(x), 1.0f));
    float series = 0.5307027145f;
    series = fmaf(series, t, -0.7265760135f);
    series = fmaf(series, t, 0.7107068705f);
    series = fmaf(series, t, -0.142248368f);
    series = fmaf(series, t, 0.127414796f);
    const float tail = series * t * bell(x);
    return x < 0 ? tail : 1.0f - tail;
}

template <typename Float> INLINE Float dn_gelu(Float x) { return x * normal_cdf(x); }

template <typename Float> INLINE Float dn_gelu_slope(Float x) {
    return fma(x * (Float)0.3989422804014327, bell(x), normal_cdf(x));
}

// As those of portable.h, but in the operands' own types: a GPU divides 64-bit numbers slowly.
template <typename A, typename B> INLINE auto dn_remainder(A a, B b) {
    const auto rest = b == 0 || b + 1 == 0 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <typename A, typename B> INLINE auto dn_floor_divide(A a, B b) -> decltype(a / b) {
    if (b == 0 || b + 1 == 0) return (uint64_t)a * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

// Neighbouring elements, which move to and from memory as whole words of up to 16 bytes.
template <int BYTES> struct Word { typedef uint4 Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<4> { typedef uint32_t Type; };
template <> struct Word<2> { typedef uint16_t Type; };
template <> struct Word<1> { typedef uint8_t Type; };

template <typename Element, int LENGTH> union Vector {
    typedef typename Word<sizeof(Element) * LENGTH>::Type Piece;
    enum { PIECES = sizeof(Element) * LENGTH / sizeof(Piece) };
    Element elements[LENGTH];
    Piece pieces[PIECES];

    __device__ __forceinline__ Element &operator[](int lane) { return elements[lane]; }

    __device__ __forceinline__ void load(const Element *from) {
        #pragma unroll
        for (int piece = 0; piece < PIECES; ++piece) pieces[piece] = ((const Piece *)from)[piece];
    }

    __device__ __forceinline__ void store(Element *to) const {
        #pragma unroll
        for (int piece = 0; piece < PIECES; ++piece) ((Piece *)to)[piece] = pieces[piece];
    }
};

// Hopper's tensor cores take a matrix's shuffle from the low ten bits of its address.
extern __shared__ __align__(1024) uint4 shared_memory[];

// Combines the totals of a team of COLUMN_THREADS * ROW_THREADS neighbouring threads over its rows,
// and calls finish(place, total) once for each of its COLUMN_THREADS * LANES places. All threads
// of the block take part.
template <int COLUMN_THREADS, int ROW_THREADS, int LANES, typename Value, typename Combine,
          typename Finish>
INLINE void combine_rows(Vector<Value, LANES> &own, Combine combine, Finish finish) {
    constexpr int TEAM = COLUMN_THREADS * ROW_THREADS, PLACES = COLUMN_THREADS * LANES;
    const int member = threadIdx.x % TEAM;
    Value *const table = (Value *)shared_memory + threadIdx.x / TEAM * TEAM * LANES;
    __syncthreads();
    own.store(table + member * LANES);
    __syncthreads();

    constexpr int WARP = TEAM < 32 ? TEAM : 32;
    constexpr int STRIDE = PLACES < WARP ? WARP : PLACES;
    int entries = TEAM * LANES;
    if constexpr (PLACES < TEAM) {
        // Each member first takes an equal part of the table, all of which is for one place.
        Value total = table[member];
        #pragma unroll
        for (int part = 1; part < LANES; ++part) total = combine(total, table[part * TEAM + member]);
        #pragma unroll
        for (int distance = PLACES; distance < WARP; distance *= 2)
            total = combine(total, (Value)__shfl_xor_sync(0xFFFFFFFF, total, distance));
        table[member] = total;
        entries = TEAM;
        __syncthreads();
    }
    for (int place = member; place < PLACES; place += TEAM) {
        Value total = table[place];
        #pragma unroll
        for (int entry = STRIDE; entry < entries; entry += STRIDE)
            total = combine(total, table[entry + place]);
        finish(place, total);
    }
}
