// TensorCores for Hopper, where four warps multiply 64 rows straight from shared memory, with no
// operand passing through their registers.

//% for number, name in [("float16_t", "f16"), ("bfloat16_t", "bf16")]
//% for columns in [64, 128]
//% set count = columns // 2
template <bool IS_RIGHT_DEPTH_FIRST>
INLINE void start_multiply_add({{ number }}, float (&sums)[{{ columns // 8 }}][4], uint64_t left, uint64_t right) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n{{ columns }}k16.f32.{{ name }}.{{ name }} "
        "{ %{{ range(count) | join(", %") }} }, %{{ count }}, %{{ count + 1 }}, 1, 1, 1, 0, %{{ count + 2 }};"
        :
//% for place in range(count)
          "+f"(sums[{{ place // 4 }}][{{ place % 4 }}]){{ "," if not loop.last }}
//% endfor
        : "l"(left), "l"(right), "n"((int)IS_RIGHT_DEPTH_FIRST));
}

//% endfor
//% endfor
// Tells the hardware where a part of a SharedMatrix starts, and how its panels are laid out. The
// fields are those of "Matrix Descriptor Format" in the PTX manual, and count runs.
template <typename Matrix> INLINE uint64_t descriptor(Matrix matrix, int row, int run) {
    constexpr uint64_t TO_NEXT_PANEL = Matrix::PANEL, TO_NEXT_8_ROWS = 8 * 8, SHUFFLED_BY_ROW = 1;
    const uint64_t start = matrix.address(row, run) / sizeof(uint4);
    return start | TO_NEXT_PANEL << 16 | TO_NEXT_8_ROWS << 32 | SHUFFLED_BY_ROW << 62;
}

template <typename Number, int ROWS, int COLUMNS, bool IS_RIGHT_DEPTH_FIRST>
struct Warpgroups : TensorCores<Number, ROWS, COLUMNS, false, IS_RIGHT_DEPTH_FIRST, 16> {
    typedef TensorCores<Number, ROWS, COLUMNS, false, IS_RIGHT_DEPTH_FIRST, 16> Warps;
    static_assert(ROWS == 16 * THREADS / 32, "Each warp has 16 whole rows.");

    INLINE void share_operands() {
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
    }

    INLINE void multiply(typename Warps::Left left, typename Warps::Right right,
                         typename Warps::Sums &sums) {
        const int first_row = threadIdx.x / 128 * 64;
        pin(sums);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        #pragma unroll
        for (int depth = 0; depth < Warps::STEP; depth += 16)
            start_multiply_add<IS_RIGHT_DEPTH_FIRST>(
                Number(), sums[0], descriptor(left, first_row, depth / 8),
                IS_RIGHT_DEPTH_FIRST ? descriptor(right, depth, 0) : descriptor(right, 0, depth / 8));
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        pin(sums);
    }

    // Keeps the compiler from moving a use of the sums to where the hardware is still adding.
    INLINE void pin(typename Warps::Sums &sums) {
        #pragma unroll
        for (int place = 0; place < COLUMNS / 2; ++place)
            asm volatile("" : "+f"(sums[0][place / 4][place % 4])::"memory");
    }
};
