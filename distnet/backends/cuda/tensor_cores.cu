// A block multiplies matrices in shared memory on tensor cores. It needs compute capability 8.0.

struct float16_t {
    INLINE uint32_t pack(float low, float high) {
        uint32_t pair;
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
        return pair;
    }

    INLINE void multiply_add(float (&sums)[4], const uint32_t (&left)[4], const uint32_t *right) {
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
    }
};

struct bfloat16_t {
    INLINE uint32_t pack(float low, float high) {
        uint32_t pair;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
        return pair;
    }

    INLINE void multiply_add(float (&sums)[4], const uint32_t (&left)[4], const uint32_t *right) {
        asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
    }
};

// A matrix of 16-bit numbers in shared memory, addressed in runs of 8 and stored in panels that are
// 8 runs wide. Each row shuffles its runs in its own way, so that the same run of eight rows lies in
// eight different banks.
template <int HEIGHT, int WIDTH> struct SharedMatrix {
    static constexpr int RUNS = WIDTH / 8, SIZE = HEIGHT * RUNS, PANEL = HEIGHT * 8;
    int start;

    __device__ __forceinline__ uint4 *at(int row, int run) const {
        return shared_memory + start + (run >> 3) * PANEL + row * 8 + ((run ^ row) & 7);
    }

    __device__ __forceinline__ uint32_t address(int row, int run) const {
        return __cvta_generic_to_shared(at(row, run));
    }

    // Calls fill(row, run) for this thread's share of the runs.
    template <typename Fill> INLINE void for_own_runs(Fill fill) {
        #pragma unroll
        for (int first = 0; first < HEIGHT; first += THREADS / RUNS)
            fill(first + threadIdx.x / RUNS, threadIdx.x % RUNS);
    }

    // Starts to copy a run from `source`, which has to be a valid address even to fill in zeros.
    __device__ __forceinline__ void start_copy(int row, int run, const uint16_t *source,
                                               bool is_inside) const {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address(row, run)),
                     "l"(source), "r"(is_inside ? 16 : 0)
                     : "memory");
    }

    // Starts to copy each run from source(row, column), or zeros where is_inside(row, column) fails.
    template <typename Source, typename IsInside>
    __device__ __forceinline__ void fetch(Source source, IsInside is_inside) const {
        for_own_runs([&](int row, int run) {
            const bool inside = is_inside(row, 8 * run);
            start_copy(row, run, inside ? source(row, 8 * run) : source(0, 0), inside);
        });
    }

    // Four 8×8 pieces for a warp. Each of its threads names one row of one piece.
    template <bool TRANSPOSED>
    __device__ __forceinline__ void read_pieces(uint32_t (&pieces)[4], int row, int run) const {
        if constexpr (TRANSPOSED)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(pieces[0]), "=r"(pieces[1]), "=r"(pieces[2]), "=r"(pieces[3])
                         : "r"(address(row, run)));
        else
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(pieces[0]), "=r"(pieces[1]), "=r"(pieces[2]), "=r"(pieces[3])
                         : "r"(address(row, run)));
    }
};

// A (ROWS, COLUMNS) tile of a product, which the block's warps share, and one STEP of its depth. An
// operand that is "depth first" has a row in shared memory for each position along the depth.
template <typename Number, int ROWS, int COLUMNS, bool IS_LEFT_DEPTH_FIRST,
          bool IS_RIGHT_DEPTH_FIRST, int WARP_ROWS = 32>
struct TensorCores {
    static constexpr int STEP = 64, WARPS_DOWN = ROWS / WARP_ROWS;
    static constexpr int WARP_COLUMNS = COLUMNS * WARPS_DOWN / (THREADS / 32);

    typedef SharedMatrix<IS_LEFT_DEPTH_FIRST ? STEP : ROWS, IS_LEFT_DEPTH_FIRST ? ROWS : STEP> Left;
    typedef SharedMatrix<IS_RIGHT_DEPTH_FIRST ? STEP : COLUMNS, IS_RIGHT_DEPTH_FIRST ? COLUMNS : STEP>
        Right;
    typedef float Sums[WARP_ROWS / 16][WARP_COLUMNS / 8][4];

    INLINE int warp_row() { return threadIdx.x / 32 % WARPS_DOWN * WARP_ROWS; }
    INLINE int warp_column() { return threadIdx.x / 32 / WARPS_DOWN * WARP_COLUMNS; }

    // Each thread calls this once its own part of the operands has arrived.
    INLINE void share_operands() { __syncthreads(); }

    INLINE void multiply(Left left_matrix, Right right_matrix, Sums &sums) {
        const int lane = threadIdx.x % 32;
        #pragma unroll
        for (int depth = 0; depth < STEP; depth += 16) {
            uint32_t left[WARP_ROWS / 16][4];
            #pragma unroll
            for (int down = 0; down < WARP_ROWS / 16; ++down) {
                const int row = warp_row() + 16 * down;
                if constexpr (IS_LEFT_DEPTH_FIRST)
                    left_matrix.template read_pieces<true>(
                        left[down], depth + lane / 16 * 8 + lane % 8, row / 8 + lane / 8 % 2);
                else
                    left_matrix.template read_pieces<false>(left[down], row + lane % 16,
                                                            depth / 8 + lane / 16);
            }
            #pragma unroll
            for (int across = 0; across < WARP_COLUMNS / 8; across += 2) {
                const int column = warp_column() + 8 * across + lane / 16 * 8;
                uint32_t right[4];
                if constexpr (IS_RIGHT_DEPTH_FIRST)
                    right_matrix.template read_pieces<true>(right, depth + lane % 16, column / 8);
                else
                    right_matrix.template read_pieces<false>(right, column + lane % 8,
                                                             depth / 8 + lane / 8 % 2);
                #pragma unroll
                for (int down = 0; down < WARP_ROWS / 16; ++down) {
                    Number::multiply_add(sums[down][across], left[down], right);
                    Number::multiply_add(sums[down][across + 1], left[down], right + 2);
                }
            }
        }
    }

    // Calls use(row, column, first, second) for each pair of neighbours that this thread has summed.
    // Of each 16×8 piece, it has one pair, and the pair that lies 8 rows below.
    template <typename Use> INLINE void for_own_pairs(const Sums &sums, Use use) {
        const int lane = threadIdx.x % 32;
        #pragma unroll
        for (int band = 0; band < WARP_ROWS / 8; ++band) {
            #pragma unroll
            for (int across = 0; across < WARP_COLUMNS / 8; ++across) {
                const float *const pair = sums[band / 2][across] + band % 2 * 2;
                use(warp_row() + 8 * band + lane / 4, warp_column() + 8 * across + lane % 4 * 2,
                    pair[0], pair[1]);
            }
        }
    }
};
