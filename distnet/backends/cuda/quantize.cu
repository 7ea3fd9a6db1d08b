// Scales a BF16 matrix and rounds it to FP8, as it is and transposed. A thread takes 8 rows of 8
// columns, so that it writes 8 neighbouring bytes of either.

template <bool IS_E5M2> INLINE uint32_t to_fp8(float first, float second) {
    uint16_t pair;
    if (IS_E5M2) asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
    else asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
    return pair;
}

// Byte `place` of each of four words.
INLINE uint32_t gather_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d, int place) {
    const uint32_t pair = place | (4 + place) << 4;
    return __byte_perm(__byte_perm(a, b, pair), __byte_perm(c, d, pair), 0x5410);
}

template <bool IS_E5M2>
INLINE void quantize(const uint16_t *__restrict__ source, const uint16_t *largest, float *inverse,
                     uint8_t *plain, uint8_t *turned, int64_t rows, int64_t columns) {
    // A power of two changes no mantissa, so a value rounds alike whatever else is in the matrix.
    const float peak = from_bfloat16(*largest), limit = IS_E5M2 ? 57344.0f : 448.0f;
    const float scale = float_of(bits_of(fminf(limit / peak, 0x1p60f)) & 0x7F800000);
    if (blockIdx.x == 0 && threadIdx.x == 0) *inverse = peak < INFINITY ? 1 / scale : NAN;

    // A warp is 4 threads wide and 8 high, and a block 4 warps wide and 2 high.
    const int64_t across = (columns + 127) / 128;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int64_t column = blockIdx.x % across * 128 + warp % 4 * 32 + lane % 4 * 8;
    const int64_t row = blockIdx.x / across * 128 + warp / 4 * 64 + lane / 4 * 8;
    if (row >= rows || column >= columns) return;

    Vector<uint16_t, 8> read[8];
    #pragma unroll
    for (int line = 0; line < 8; ++line) read[line].load(source + (row + line) * columns + column);
    uint32_t words[8][2];
    #pragma unroll
    for (int line = 0; line < 8; ++line) {
        const auto pair = [&](int at) {
            return to_fp8<IS_E5M2>(scale * from_bfloat16(read[line][at]),
                                   scale * from_bfloat16(read[line][at + 1]));
        };
        words[line][0] = pair(0) | pair(2) << 16;
        words[line][1] = pair(4) | pair(6) << 16;
        if (plain) *(uint2 *)(plain + (row + line) * columns + column) = {words[line][0], words[line][1]};
    }
    if (!turned) return;
    #pragma unroll
    for (int line = 0; line < 8; ++line) {
        const auto four = [&](int at) {
            return gather_bytes(words[at][line / 4], words[at + 1][line / 4], words[at + 2][line / 4],
                                words[at + 3][line / 4], line % 4);
        };
        *(uint2 *)(turned + (column + line) * rows + row) = {four(0), four(4)};
    }
}

extern "C" __global__ __launch_bounds__(256) void to_e4m3(
    const uint16_t *source, const uint16_t *largest, float *inverse, uint8_t *plain, uint8_t *turned,
    int64_t rows, int64_t columns) {
    quantize<false>(source, largest, inverse, plain, turned, rows, columns);
}

extern "C" __global__ __launch_bounds__(256) void to_e5m2(
    const uint16_t *source, const uint16_t *largest, float *inverse, uint8_t *plain, uint8_t *turned,
    int64_t rows, int64_t columns) {
    quantize<true>(source, largest, inverse, plain, turned, rows, columns);
}
