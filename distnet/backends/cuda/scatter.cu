// Adds each of the (outer, count, inner) values to its index along the middle of the result.
template <typename Value>
INLINE void scatter(const Value *values, const int32_t *indices, Value *result, int64_t size,
                    int64_t count, int64_t length, int64_t inner) {
    const int64_t element = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    if (element >= size) return;
    const int64_t outer = size == count * inner ? 0 : element / (count * inner);
    const int64_t place = size >> 32 ? element % inner : (uint32_t)element % (uint32_t)inner;
    const int64_t index = CLAMP((int64_t)indices[element], length - 1);
    atomicAdd(result + (outer * length + index) * inner + place, values[element]);
}

extern "C" __global__ void scatter_float32(const float *values, const int32_t *indices, float *result,
                                           int64_t size, int64_t count, int64_t length, int64_t inner) {
    scatter(values, indices, result, size, count, length, inner);
}

extern "C" __global__ void scatter_int64(const uint64_t *values, const int32_t *indices, uint64_t *result,
                                         int64_t size, int64_t count, int64_t length, int64_t inner) {
    scatter(values, indices, result, size, count, length, inner);
}
