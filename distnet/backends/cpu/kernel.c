//% from "parts.c" import declare, fold_lanes with context
// One part of the rows, for one group of lanes.
static inline void {{ name }}_part(
//% for operand in code.operands
    {{ "" if operand.written else "const " }}{{ operand.type }} *restrict {{ operand.name }},
//% endfor
    int64_t job, int64_t rows, int64_t parts)
{
    typedef int{{ code.index_bits }}_t index_t;
    typedef uint{{ code.index_bits }}_t unsigned_index_t;
    enum { LANES = {{ code.lanes }}, VECTORS = {{ code.vectors }} };
    const index_t column = job % VECTORS;
    const index_t part = job / VECTORS % parts;
    const index_t outer = job / VECTORS / parts;

    {{ declare(code.setup.shared) | indent(4) }}
    // Left to itself, GCC 12 can misalign a short array and yet access it with aligned moves.
//% for statement in code.setup.per_lane
    _Alignas(64) {{ statement.type }} {{ statement.name }}[LANES];
//% endfor
//% for total in code.totals
    _Alignas(64) {{ total.type }} {{ total.operand }}_total[LANES];
//% endfor
    #pragma omp simd
    for (index_t lane = 0; lane < LANES; ++lane) {
//% for statement in code.setup.per_lane
        {{ statement.name }}[lane] = {{ statement.code }};
//% endfor
//% for total in code.totals
        {{ total.operand }}_total[lane] = {{ total.identity }};
//% endfor
    }

    const index_t end = rows * (part + 1) / parts;
    for (index_t row = rows * part / parts; row < end; ++row) {
        {{ declare(code.loop.shared) | indent(8) }}
        #pragma omp simd
        for (index_t lane = 0; lane < LANES; ++lane) {
            {{ declare(code.loop.per_lane) | indent(12) }}
//% for store in code.stores
            {{ store.operand }}[{{ store.offset }} + lane] = {{ store.value }};
//% endfor
//% for total in code.totals
//% set running = total.operand + "_total[lane]"
            {{ running }} = {{ total.combine }}({{ running }}, {{ total.value }});
//% endfor
        }
    }

//% for total in code.totals
//% set totals = total.operand + "_total"
//% if code.folds_lanes
    {{ fold_lanes(totals, total.combine) | indent(4) }}
    {{ total.operand }}[job] = {{ total.narrow }}({{ totals }}[0]);
//% else
    for (index_t lane = 0; lane < LANES; ++lane)
        {{ total.operand }}[job * LANES + lane] = {{ total.narrow }}({{ totals }}[lane]);
//% endif
//% endfor
}

void {{ name }}(void *const *operands, int64_t rows, int64_t parts, int64_t first, int64_t end)
{
    for (int64_t job = first; job < end; ++job)
        {{ name }}_part(
//% for operand in code.operands
            operands[{{ loop.index0 }}],
//% endfor
            job, rows, parts);
}

