// Stands in for one of NCCL's kernels. Each block has a multiprocessor to itself, copies its part
// of the data, and keeps the multiprocessor until `nanoseconds` after its own start.
__device__ long long now() {
    long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

extern "C" __global__ __launch_bounds__(1024) void hold(
    const int4 *source, int4 *result, long long count, long long nanoseconds)
{
    const long long end = now() + nanoseconds;
    const long long stride = gridDim.x * blockDim.x;
    #pragma unroll 4
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride)
        result[i] = source[i];
    if (threadIdx.x == 0) while (now() < end) {}
    __syncthreads();
}
