// A stack of matrix products without BLAS. Each element is summed in the order of the depth, so
// its bits do not depend on the number of threads. Value is defined on the command line.

#include <stdint.h>
#include <string.h>

#if defined __AVX512F__
#define VECTOR_BYTES 64
#elif defined __AVX__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef Value Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef Value LooseVector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Value))));

// A tile's sums stay in 12 registers, a panel of the right matrix in the first-level cache, and a
// block of the left matrix in the second.
enum {
    LANES = VECTOR_BYTES / sizeof(Value),
    TILE_ROWS = 6,
    TILE_VECTORS = 2,
    TILE_COLUMNS = TILE_VECTORS * LANES,
    PANEL_DEPTH = 1024 / sizeof(Value),
    BLOCK_ROWS = 44 * TILE_ROWS,
    ROW_PITCH = PANEL_DEPTH,
};

// Steps are in elements. A line is a row of the left matrix, or a column of the right one.
typedef struct {
    const Value *elements;
    int64_t batch_step, line_step, depth_step;
} Operand;

typedef struct {
    Operand left, right;
    Value *result;
    int64_t batches, rows, columns, depth, threads;
} Product;

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int64_t shares_of(int64_t total, int64_t each) { return (total + each - 1) / each; }

// Sets `out`, or with `adds` adds to it. `left` is a tile's rows, which are packed with these steps.
static inline __attribute__((always_inline)) void multiply_tile(
    const Value *left, int row_step, int level_step, const Vector *panel, Value *out, int64_t pitch,
    int rows, int columns, int depth, int adds)
{
    for (int row = 0; row < rows; ++row) __builtin_prefetch(out + row * pitch + TILE_COLUMNS - 1, 1);
    Vector sums[TILE_ROWS][TILE_VECTORS];
    for (int row = 0; row < TILE_ROWS; ++row)
        for (int vector = 0; vector < TILE_VECTORS; ++vector) sums[row][vector] = (Vector){0};
    #pragma GCC unroll 4
    for (int level = 0; level < depth; ++level)
        for (int row = 0; row < TILE_ROWS; ++row)
            for (int vector = 0; vector < TILE_VECTORS; ++vector)
                sums[row][vector] += left[row * row_step + level * level_step] *
                                     panel[level * TILE_VECTORS + vector];

    // The constant bounds keep the sums in registers.
    for (int row = 0; row < TILE_ROWS; ++row)
        for (int vector = 0; vector < TILE_VECTORS; ++vector) {
            Value *const place = out + row * pitch + vector * LANES;
            const int count = row < rows ? columns - vector * LANES : 0;
            if (count >= LANES) {
                *(LooseVector *)place = adds ? sums[row][vector] + *(LooseVector *)place : sums[row][vector];
            } else if (count > 0) {
                const Vector sum = sums[row][vector];
                for (int lane = 0; lane < count; ++lane) place[lane] = adds ? sum[lane] + place[lane] : sum[lane];
            }
        }
}

// Copies `lines` lines to `packed`, level by level, with zeros up to `width`.
static inline __attribute__((always_inline)) void pack_by_level(
    const Operand *operand, const Value *from, Value *packed, int width, int lines, int depth)
{
    const int64_t line_step = operand->line_step, depth_step = operand->depth_step;
    if (lines == width && line_step == 1) {
        for (int level = 0; level < depth; ++level) {
            __builtin_prefetch(from + level * depth_step + 2 * width);
            memcpy(packed + level * width, from + level * depth_step, width * sizeof(Value));
        }
        return;
    }
    if (lines < width) memset(packed, 0, depth * width * sizeof(Value));
    for (int line = 0; line < lines; ++line)
        #pragma GCC unroll 8
        for (int level = 0; level < depth; ++level)
            packed[level * width + line] = from[line * line_step + level * depth_step];
}

// Each tile's rows come together: one after another if `by_row`, and else level by level.
static void pack_block(const Operand *left, const Value *from, Value *block, int rows, int depth,
                       int by_row) {
    const int padded = shares_of(rows, TILE_ROWS) * TILE_ROWS;
    for (int row = 0; by_row && row < padded; ++row)
        memcpy(block + row * ROW_PITCH, from + least(row, rows - 1) * left->line_step, depth * sizeof(Value));
    // A few levels at a time, since each is on a page of its own.
    for (int level = 0; !by_row && level < depth; level += 8)
        for (int row = 0; row < rows; row += TILE_ROWS)
            pack_by_level(left, from + row * left->line_step + level * left->depth_step,
                          block + row * ROW_PITCH + level * TILE_ROWS, TILE_ROWS,
                          least(TILE_ROWS, rows - row), least(8, depth - level));
}

// Computes `rows` by `columns` of the result, given where those start in each matrix.
static void run_job(const Product *product, const Value *lefts, const Value *rights, Value *results,
                    int rows, int64_t columns) {
    const Operand *left = &product->left, *right = &product->right;
    const int64_t pitch = product->columns;
    const int by_row = left->depth_step == 1;
    _Alignas(64) Value block[BLOCK_ROWS * ROW_PITCH];
    Vector panel[PANEL_DEPTH * TILE_VECTORS];

    for (int64_t start = 0; start < product->depth; start += PANEL_DEPTH) {
        const int depth = least(PANEL_DEPTH, product->depth - start);
        pack_block(left, lefts + start * left->depth_step, block, rows, depth, by_row);
        for (int64_t column = 0; column < columns; column += TILE_COLUMNS) {
            const int width = least(TILE_COLUMNS, columns - column);
            pack_by_level(right, rights + column * right->line_step + start * right->depth_step,
                          (Value *)panel, TILE_COLUMNS, width, depth);
            for (int row = 0; row < rows; row += TILE_ROWS) {
                const Value *const tile = block + row * ROW_PITCH;
                Value *const out = results + row * pitch + column;
                const int height = least(TILE_ROWS, rows - row);
                if (by_row) multiply_tile(tile, ROW_PITCH, 1, panel, out, pitch, height, width, depth, start > 0);
                else multiply_tile(tile, 1, TILE_ROWS, panel, out, pitch, height, width, depth, start > 0);
            }
        }
    }
}

void multiply(const Product *product) {
    // Equal blocks of rows, which are cut into columns only as far as that evens out the threads.
    const int64_t row_jobs = shares_of(product->rows, BLOCK_ROWS), blocks = product->batches * row_jobs;
    const int64_t rows = shares_of(shares_of(product->rows, row_jobs), TILE_ROWS) * TILE_ROWS;
    const int64_t threads = product->threads;
    const int64_t cuts = blocks % threads == 0 || blocks >= 8 * threads ? 1 : threads;
    const int64_t columns = shares_of(shares_of(product->columns, cuts), TILE_COLUMNS) * TILE_COLUMNS;

    #pragma omp parallel for collapse(3) schedule(dynamic) num_threads(threads)
    for (int64_t batch = 0; batch < product->batches; ++batch)
        for (int64_t row = 0; row < product->rows; row += rows)
            for (int64_t column = 0; column < product->columns; column += columns) {
                const Operand *left = &product->left, *right = &product->right;
                run_job(product, left->elements + batch * left->batch_step + row * left->line_step,
                        right->elements + batch * right->batch_step + column * right->line_step,
                        product->result + (batch * product->rows + row) * product->columns + column,
                        least(rows, product->rows - row), least(columns, product->columns - column));
            }
}
