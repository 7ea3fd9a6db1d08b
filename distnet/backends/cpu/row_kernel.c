//% from "parts.c" import declare, fold_lanes with context
// One part of the rows. Each goes through all phases while it is in the cache.
static inline void {{ name }}_part(
//% for operand in code.operands
    {{ "" if operand.written else "const " }}{{ operand.type }} *restrict {{ operand.name }},
//% endfor
    int64_t part, int64_t parts)
{
    typedef int{{ code.index_bits }}_t index_t;
    typedef uint{{ code.index_bits }}_t unsigned_index_t;
    enum { LANES = {{ code.lanes }}, VECTORS = {{ code.vectors }}, WIDTH = LANES * VECTORS };
//% for phase in code.phases
//% for kept in phase.kept
    _Alignas(64) {{ kept.type }} {{ kept.name }}[WIDTH];
//% endfor
//% endfor
//% for total in code.totals
    _Alignas(64) {{ total.type }} {{ total.operand }}_total[WIDTH];
    for (index_t place = 0; place < WIDTH; ++place)
        {{ total.operand }}_total[place] = {{ total.identity }};
//% endfor

    const index_t end = {{ code.rows }} * (part + 1) / parts;
    for (index_t row = {{ code.rows }} * part / parts; row < end; ++row) {
//% for phase in code.phases
//% for total in phase.row_totals
        {{ total.type }} {{ total.operand }};
//% endfor
        {
            {{ declare(phase.setup.shared) | indent(12) }}
//% for statement in phase.setup.per_lane
            _Alignas(64) {{ statement.type }} {{ statement.name }}[LANES];
//% endfor
//% for total in phase.row_totals
            _Alignas(64) {{ total.type }} {{ total.operand }}_lanes[LANES];
//% endfor
            #pragma omp simd
            for (index_t lane = 0; lane < LANES; ++lane) {
//% for statement in phase.setup.per_lane
                {{ statement.name }}[lane] = {{ statement.code }};
//% endfor
//% for total in phase.row_totals
                {{ total.operand }}_lanes[lane] = {{ total.identity }};
//% endfor
            }
            for (index_t column = 0; column < VECTORS; ++column) {
                {{ declare(phase.loop.shared) | indent(16) }}
                #pragma omp simd
                for (index_t lane = 0; lane < LANES; ++lane) {
                    {{ declare(phase.loop.per_lane) | indent(20) }}
//% for kept in phase.kept
                    {{ kept.name }}[column * LANES + lane] = {{ kept.code }};
//% endfor
//% for store in phase.stores
                    {{ store.operand }}[{{ store.offset }} + lane] = {{ store.value }};
//% endfor
//% for total in phase.row_totals
//% set running = total.operand + "_lanes[lane]"
                    {{ running }} = {{ total.combine }}({{ running }}, {{ total.value }});
//% endfor
//% for total in phase.column_totals
//% set running = total.operand + "_total[column * LANES + lane]"
                    {{ running }} = {{ total.combine }}({{ running }}, {{ total.value }});
//% endfor
                }
            }
//% for total in phase.row_totals
            {{ fold_lanes(total.operand + "_lanes", total.combine) | indent(12) }}
            {{ total.operand }} = {{ total.operand }}_lanes[0];
//% endfor
        }
//% endfor
        {{ declare(code.ending) | indent(8) }}
//% for store in code.row_stores
        {{ store.operand }}[{{ store.offset }}] = {{ store.value }};
//% endfor
    }

//% for total in code.totals
    for (index_t place = 0; place < WIDTH; ++place)
        {{ total.operand }}[part * WIDTH + place] = {{ total.narrow }}({{ total.operand }}_total[place]);
//% endfor
}

void {{ name }}(void *const *operands, int64_t rows, int64_t parts, int64_t first, int64_t end)
{
    for (int64_t part = first; part < end; ++part)
        {{ name }}_part(
//% for operand in code.operands
            operands[{{ loop.index0 }}],
//% endfor
            part, parts);
}

