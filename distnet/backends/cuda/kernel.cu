//% from "parts.cu" import declare, load_all, declare_results, fill_results, store_results
// The work of one block. Its threads form teams, each of which has one value of `outer`, some
// columns, and every row_blocks-th tile of the rows.
INLINE void {{ name }}(
//% for operand in code.operands
    {{ "" if operand.written else "const " }}{{ operand.type }} *{{ "" if team.starts_early else "__restrict__ " }}{{ operand.name }},
//% endfor
    int64_t row_count, uint32_t row_blocks, uint32_t block, bool backwards)
{
    typedef int{{ code.index_bits }}_t index_t;
    typedef uint{{ code.index_bits }}_t unsigned_index_t;
    constexpr int LANES = {{ code.lanes }}, UNROLL = {{ team.unroll }};
    constexpr int COLUMN_THREADS = {{ team.column_threads }}, ROW_THREADS = {{ team.row_threads }};
    constexpr int TEAM = COLUMN_THREADS * ROW_THREADS, TEAMS = {{ team.per_block }};
    constexpr index_t OUTER = {{ code.outer }}, VECTORS = {{ code.vectors }};
    constexpr uint32_t COLUMN_BLOCKS = (VECTORS + COLUMN_THREADS - 1) / COLUMN_THREADS;

    const index_t rows = row_count;
    const uint32_t outer_block = OUTER > TEAMS ? block / COLUMN_BLOCKS / row_blocks : 0;
    const index_t part = block / COLUMN_BLOCKS - outer_block * row_blocks;
    const index_t first_column = (index_t)(block % COLUMN_BLOCKS) * COLUMN_THREADS;
    const index_t own_column = first_column + threadIdx.x % COLUMN_THREADS;
    const index_t own_outer = (index_t)outer_block * TEAMS + threadIdx.x / TEAM;
    // A thread past the edge does no rows, but still has to meet the others at their barriers.
    const bool has_rows = own_column < VECTORS && own_outer < OUTER;
    const index_t column = min(own_column, VECTORS - 1);
    const index_t outer = backwards ? max(OUTER - 1 - own_outer, (index_t)0) : min(own_outer, OUTER - 1);

    {{ declare(code.setup.shared) | indent(4) }}
    {{ load_all(code.setup.loads) | indent(4) }}
//% for statement in code.setup.per_lane
    {{ statement.type }} {{ statement.name }}[LANES];
//% endfor
//% for total in code.totals
    Vector<{{ total.type }}, LANES> {{ total.operand }}_total;
//% endfor
    #pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
//% for statement in code.setup.per_lane
        {{ statement.name }}[lane] = {{ statement.code }};
//% endfor
//% for total in code.totals
        {{ total.operand }}_total[lane] = {{ total.identity }};
//% endfor
    }

    constexpr int TILE = ROW_THREADS * UNROLL;
    const auto row_at = [&](index_t position) {
        const index_t inside = min(position, rows - 1);
        return backwards ? rows - 1 - inside : inside;
    };
    const int first_row = threadIdx.x % TEAM / COLUMN_THREADS;
//% if code.product
    typedef Multiplier<{{ code.product.dtype }}_t, {{ code.product.depth }}, VECTORS * LANES,
                       {{ code.product.is_right_transposed | lower }}, {{ team.product_rows }},
                       COLUMN_THREADS * LANES, {{ team.product_stages }}> Tiles;
//% endif
    const auto work_from = [&](index_t first) {
        // All loads of a tile are in flight before the first is needed.
//% for load in code.loop.loads
        Vector<{{ load.type }}, {{ load.length }}> {{ load.name }}_rows[UNROLL];
//% endfor
        #pragma unroll
        for (int turn = 0; turn < UNROLL; ++turn) {
            const index_t row = row_at(first + turn * ROW_THREADS);
            {{ declare(code.loop.shared) | indent(12) }}
//% for load in code.loop.loads
            {{ load.name }}_rows[turn].load({{ load.operand }} + ({{ load.offset }}));
//% endfor
        }

        #pragma unroll
        for (int turn = 0; turn < UNROLL; ++turn) {
            const index_t row = row_at(first + turn * ROW_THREADS);
            const bool is_inside = turn == 0 || first + turn * ROW_THREADS < rows;
            {{ declare(code.loop.shared) | indent(12) }}
//% for load in code.loop.loads
            auto &{{ load.name }} = {{ load.name }}_rows[turn];
//% endfor
//% if code.product
            Vector<uint16_t, LANES> product;
            product.load(Tiles::result(MODULO(first + turn * ROW_THREADS, Tiles::ROWS),
                                       threadIdx.x % COLUMN_THREADS));
//% endif
            {{ declare_results(code.stores) | indent(12) }}
            #pragma unroll
            for (int lane = 0; lane < LANES; ++lane) {
                {{ declare(code.loop.per_lane) | indent(16) }}
                {{ fill_results(code.stores) | indent(16) }}
//% for total in code.totals
//% set running = total.operand + "_total[lane]"
                if (is_inside) {{ running }} = {{ total.combine }}({{ running }}, {{ total.value }});
//% endfor
            }
            if (is_inside) {
                {{ store_results(code.stores) | indent(16) }}
            }
        }
    };

//% if code.product
    const auto left_row = [&](index_t position) {
        return {{ code.product.left }} + (int64_t)(outer * rows + row_at(position)) * Tiles::DEPTH;
    };
    const uint16_t *const right =
        {{ code.product.right }} + outer % {{ code.product.batches }} * Tiles::DEPTH * VECTORS * LANES;
    Tiles::for_each(left_row, right, first_column * LANES, part * Tiles::ROWS,
                    (index_t)row_blocks * Tiles::ROWS, rows, [&](index_t start) {
        const index_t end = has_rows ? min(start + Tiles::ROWS, rows) : 0;
        #pragma unroll 1
        for (index_t first = start + first_row; first < end; first += TILE) work_from(first);
    });
//% else
    #pragma unroll 1
    for (index_t first = part * TILE + first_row; has_rows && first < rows;
         first += (index_t)row_blocks * TILE)
        work_from(first);
//% endif

//% for total in code.totals
    {
        typedef {{ total.type }} Value;
        const auto combine = [](Value a, Value b) -> Value { return {{ total.combine }}(a, b); };
//% if code.folds_lanes
        constexpr int KEPT = 1;
        Vector<Value, KEPT> own;
        own[0] = {{ total.operand }}_total[0];
        #pragma unroll
        for (int lane = 1; lane < LANES; ++lane)
            own[0] = combine(own[0], {{ total.operand }}_total[lane]);
//% else
        constexpr int KEPT = LANES;
        auto &own = {{ total.operand }}_total;
//% endif
        combine_rows<COLUMN_THREADS, ROW_THREADS, KEPT>(own, combine, [&](int place, Value total) {
            const index_t kept_column = first_column * KEPT + place;
            if (own_outer >= OUTER || kept_column >= VECTORS * KEPT) return;
//% if code.atomic
            atomicAdd({{ total.operand }} + outer * VECTORS * KEPT + kept_column, total);
//% else
            const index_t kept_row = outer * {{ code.parts }} + part;
            {{ total.operand }}[kept_row * VECTORS * KEPT + kept_column] = {{ total.narrow }}(total);
//% endif
        });
    }
//% endfor
}

