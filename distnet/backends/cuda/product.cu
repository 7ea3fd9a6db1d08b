// A block computes a matrix product one tile at a time, and leaves each tile in shared memory for a
// generated kernel to read.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
//% include "warpgroups.cu"
#endif

// The right matrix is (ALL_DEPTH, ALL_COLUMNS), or the transpose of that. A tile is (TILE_ROWS,
// COLUMNS). Its operands arrive in steps along the depth, STAGES of which are on their way at once.
template <typename Number, int ALL_DEPTH, int ALL_COLUMNS, bool IS_RIGHT_TRANSPOSED, int TILE_ROWS,
          int COLUMNS, int STAGES>
struct Multiplier {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    typedef Warpgroups<Number, TILE_ROWS, COLUMNS, !IS_RIGHT_TRANSPOSED> Cores;
#else
    typedef TensorCores<Number, TILE_ROWS, COLUMNS, false, !IS_RIGHT_TRANSPOSED> Cores;
#endif
    typedef typename Cores::Left Left;
    typedef typename Cores::Right Right;
    typedef SharedMatrix<TILE_ROWS, COLUMNS> Result;

    static constexpr int DEPTH = ALL_DEPTH, ROWS = TILE_ROWS;
    static constexpr int STEP = Cores::STEP, STEPS = (DEPTH + STEP - 1) / STEP;

    INLINE Left left_of(int stage) { return {Result::SIZE + stage * (Left::SIZE + Right::SIZE)}; }
    INLINE Right right_of(int stage) { return {left_of(stage).start + Left::SIZE}; }

    INLINE const uint16_t *result(int row, int run) {
        return (const uint16_t *)Result{0}.at(row, run);
    }

    // Calls use(start) with the tile of the rows from each start = first, first + stride, ...
    template <typename Index, typename LeftRow, typename Use>
    INLINE void for_each(LeftRow left_row, const uint16_t *right, int first_column, Index first,
                         Index stride, Index rows, Use use) {
        Index next_start = first;
        int next_step = 0;
        const auto fetch_next = [&](int stage, bool is_first_use) {
            if (next_start < rows) {
                const int depth = next_step * STEP;
                left_of(stage).fetch(
                    [&](int row, int column) { return left_row(next_start + row) + depth + column; },
                    [&](int, int column) { return DEPTH % STEP == 0 || depth + column < DEPTH; });
                // A stage that always holds the same step keeps its part of the right matrix.
                if (is_first_use || STAGES % STEPS != 0)
                    fetch_right(stage, right, depth, first_column);
            }
            asm volatile("cp.async.commit_group;");
            if (++next_step == STEPS) {
                next_step = 0;
                next_start += stride;
            }
        };
        #pragma unroll 1
        for (int stage = 0; stage < STAGES; ++stage) fetch_next(stage, true);

        int stage = 0;
        #pragma unroll 1
        for (Index start = first; start < rows; start += stride) {
            typename Cores::Sums sums = {};
            #pragma unroll 1
            for (int step = 0; step < STEPS; ++step) {
                asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 1) : "memory");
                Cores::share_operands();
                Cores::multiply(left_of(stage), right_of(stage), sums);
                __syncthreads();
                fetch_next(stage, false);
                stage = (stage + 1) % STAGES;
            }
            Cores::for_own_pairs(sums, [](int row, int column, float low, float high) {
                ((uint32_t *)Result{0}.at(row, column / 8))[column % 8 / 2] = Number::pack(low, high);
            });
            __syncthreads();
            use(start);
        }
    }

    INLINE void fetch_right(int stage, const uint16_t *right, int first_depth, int first_column) {
        constexpr int HEIGHT = IS_RIGHT_TRANSPOSED ? ALL_COLUMNS : DEPTH;
        constexpr int WIDTH = IS_RIGHT_TRANSPOSED ? DEPTH : ALL_COLUMNS;
        constexpr bool HAS_NO_EDGE = DEPTH % STEP == 0 && ALL_COLUMNS % COLUMNS == 0;
        const int top = IS_RIGHT_TRANSPOSED ? first_column : first_depth;
        const int side = IS_RIGHT_TRANSPOSED ? first_depth : first_column;
        right_of(stage).fetch(
            [&](int row, int column) { return right + (top + row) * WIDTH + side + column; },
            [&](int row, int column) {
                return HAS_NO_EDGE || (top + row < HEIGHT && side + column < WIDTH);
            });
    }
};
