//% from "parts.cl" import declare, load_vectors, point_to, store_lanes with context
// The threads of a work-group form teams, each of which has one value of `outer`, some columns,
// and one of `parts` interleaved shares of the rows.
kernel __attribute__((reqd_work_group_size({{ team.threads }}, 1, 1)))
void {{ name }}(
//% for parameter in parameters
    {{ parameter }},
//% endfor
    int64_t row_count, uint32_t parts)
{
    typedef int{{ code.index_bits }}_t index_t;
    typedef uint{{ code.index_bits }}_t unsigned_index_t;
    enum {
        LANES = {{ code.lanes }},
        COLUMN_THREADS = {{ team.column_threads }},
        ROW_THREADS = {{ team.row_threads }},
        TEAM = COLUMN_THREADS * ROW_THREADS,
        TEAMS = {{ team.per_group }},
    };
    const index_t OUTER = {{ code.outer }}, VECTORS = {{ code.vectors }};
    const uint32_t COLUMN_GROUPS = (VECTORS + COLUMN_THREADS - 1) / COLUMN_THREADS;
    {{ point_to(code.operands) | indent(4) }}

    const uint32_t group = get_group_id(0), member = get_local_id(0) % TEAM;
    const uint32_t team = get_local_id(0) / TEAM;
    const uint32_t outer_group = OUTER > TEAMS ? group / COLUMN_GROUPS / parts : 0;
    const index_t part = group / COLUMN_GROUPS - outer_group * parts;
    const index_t first_column = (index_t)(group % COLUMN_GROUPS) * COLUMN_THREADS;
    const index_t column = first_column + member % COLUMN_THREADS;
    const index_t outer = (index_t)outer_group * TEAMS + team;

//% for total in code.totals
    {{ total.type }} {{ total.operand }}_total[LANES];
    #pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {{ total.operand }}_total[lane] = {{ total.identity }};
//% endfor

    // A thread past the edge does no rows, but still has to meet the others at the barrier.
    if (column < VECTORS && outer < OUTER) {
        {{ declare(code.setup.shared) | indent(8) }}
        {{ load_vectors(code.setup.loads) | indent(8) }}
//% for statement in code.setup.per_lane
        {{ statement.type }} {{ statement.name }}[LANES];
//% endfor
        #pragma unroll
        for (int lane = 0; lane < LANES; ++lane) {
//% for statement in code.setup.per_lane
            {{ statement.name }}[lane] = {{ statement.code }};
//% endfor
        }

        const index_t rows = row_count, stride = (index_t)parts * ROW_THREADS;
        for (index_t row = part * ROW_THREADS + member / COLUMN_THREADS; row < rows; row += stride) {
            {{ declare(code.loop.shared) | indent(12) }}
            {{ load_vectors(code.loop.loads) | indent(12) }}
//% for store in code.stores
            {{ store.type }} {{ store.operand }}_lanes[LANES];
//% endfor
            #pragma unroll
            for (int lane = 0; lane < LANES; ++lane) {
                {{ declare(code.loop.per_lane) | indent(16) }}
//% for store in code.stores
                {{ store.operand }}_lanes[lane] = {{ store.value }};
//% endfor
//% for total in code.totals
//% set running = total.operand + "_total[lane]"
                {{ running }} = {{ total.combine }}({{ running }}, {{ total.value }});
//% endfor
            }
            {{ store_lanes(code.stores) | indent(12) }}
        }
    }
//% if code.totals

    // Each team has a table of its threads' totals, with a line for each thread along the rows.
    enum { KEPT = {{ 1 if code.folds_lanes else "LANES" }}, PLACES = COLUMN_THREADS * KEPT };
//% for total in code.totals
//% set own = total.operand + "_total"
    local {{ total.type }} {{ total.operand }}_table[TEAMS][ROW_THREADS * PLACES];
    #pragma unroll
    for (int lane = KEPT; lane < LANES; ++lane)
        {{ own }}[0] = {{ total.combine }}({{ own }}[0], {{ own }}[lane]);
    #pragma unroll
    for (int lane = 0; lane < KEPT; ++lane)
        {{ total.operand }}_table[team][member * KEPT + lane] = {{ own }}[lane];
//% endfor
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int place = member; place < PLACES; place += TEAM) {
        const index_t kept_column = first_column * KEPT + place;
        const index_t kept_row = outer * {{ code.parts }} + part;
//% for total in code.totals
        if (outer < OUTER && kept_column < VECTORS * KEPT) {
            {{ total.type }} total = {{ total.identity }};
            for (int line = 0; line < ROW_THREADS; ++line)
                total = {{ total.combine }}(total, {{ total.operand }}_table[team][line * PLACES + place]);
            {{ total.operand }}[kept_row * VECTORS * KEPT + kept_column] = {{ total.narrow }}(total);
        }
//% endfor
    }
//% endif
}
