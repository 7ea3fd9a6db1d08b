// Adds each of the (outer, count, inner) values to its index along the middle of the result.

#include <stdint.h>
#include <string.h>

void scatter(const float *values, const int32_t *indices, float *result, int64_t outer,
             int64_t count, int64_t length, int64_t inner) {
    memset(result, 0, outer * length * inner * sizeof(float));
    for (int64_t row = 0; row < outer * count; ++row) {
        float *const sums = result + row / count * length * inner;
        for (int64_t place = 0; place < inner; ++place, ++values, ++indices) {
            const int64_t index = *indices < 0 ? 0 : *indices < length ? *indices : length - 1;
            sums[index * inner + place] += *values;
        }
    }
}
