// Weighted sums of neighbouring pixels, first across a picture and then down it.
#include <stdint.h>
#include <string.h>

enum { WEIGHT_BITS = 22, CHANNELS = 3 };
enum { STRIP_ROWS = 8, LANES = STRIP_ROWS * sizeof(uint32_t) };

// Each of `places` results is a sum over `count` neighbours, which begin at its entry of `firsts`.
typedef struct {
    int64_t places, count;
    const int32_t *firsts, *weights;
} Taps;

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// LANES bytes of one result. Its neighbours lie `stride` bytes apart.
static inline void blend(const uint8_t *source, int64_t stride, Taps taps, int64_t place, void *out)
{
    const uint8_t *neighbours = source + taps.firsts[place] * stride;
    const int32_t *weights = taps.weights + place * taps.count;
    _Alignas(64) int32_t sums[LANES];
    for (int lane = 0; lane < LANES; lane++)
        sums[lane] = 1 << (WEIGHT_BITS - 1);
    for (int64_t tap = 0; tap < taps.count; tap++)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += weights[tap] * neighbours[tap * stride + lane];
    for (int lane = 0; lane < LANES; lane++)
        ((uint8_t *)out)[lane] = sums[lane] >> WEIGHT_BITS < 255 ? sums[lane] >> WEIGHT_BITS : 255;
}

static inline int64_t end_of(Taps taps) { return taps.firsts[taps.places - 1] + taps.count; }

// From pixels of four bytes to pixels of three. The rows are turned on their side into `strip`, so
// that their pixels in one column make a vector.
static void scale_rows(Taps taps, const uint32_t *source, int64_t rows, int64_t width,
                       uint32_t (*restrict strip)[STRIP_ROWS], uint8_t *restrict out)
{
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = taps.firsts[0]; column < end_of(taps); column++)
            strip[column][row] = source[row * width + column];
    for (int64_t place = 0; place < taps.places; place++) {
        _Alignas(64) uint32_t pixels[STRIP_ROWS];
        blend((const uint8_t *)strip, LANES, taps, place, pixels);
        for (int64_t row = 0; row < rows; row++)
            memcpy(out + (row * taps.places + place) * CHANNELS, &pixels[row], CHANNELS);
    }
}

// `narrowed` and `out` have LANES spare bytes at their ends.
void scale(Taps across, Taps down, const uint32_t *source, int width, void *strip,
           uint8_t *restrict narrowed, uint8_t *restrict out)
{
    const int64_t row_bytes = across.places * CHANNELS, bottom = end_of(down);
    for (int64_t top = down.firsts[0]; top < bottom; top += STRIP_ROWS)
        scale_rows(across, source + top * width, smaller(STRIP_ROWS, bottom - top), width, strip,
                   narrowed + top * row_bytes);
    for (int64_t place = 0; place < down.places; place++)
        for (int64_t offset = 0; offset < row_bytes; offset += LANES)
            blend(narrowed + offset, row_bytes, down, place, out + place * row_bytes + offset);
}
