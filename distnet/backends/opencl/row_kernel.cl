//% from "parts.cl" import declare, load_vector, load_vectors, point_to, store_lanes with context
// The threads of a work-group form teams, each of which takes a row through all phases.
kernel __attribute__((reqd_work_group_size({{ team.threads }}, 1, 1)))
void {{ name }}(
//% for parameter in parameters
    {{ parameter }}{{ "," if not loop.last }}
//% endfor
)
{
    typedef int{{ code.index_bits }}_t index_t;
    typedef uint{{ code.index_bits }}_t unsigned_index_t;
    enum { LANES = {{ code.lanes }}, TEAM = {{ team.column_threads }}, TEAMS = {{ team.per_group }} };
    const index_t ROWS = {{ code.rows }}, VECTORS = {{ code.vectors }};
    {{ point_to(code.operands) | indent(4) }}
//% for phase in code.phases
//% for total in phase.row_totals
    local {{ total.type }} {{ total.operand }}_table[TEAMS][TEAM];
//% endfor
//% endfor

    const uint32_t member = get_local_id(0) % TEAM, team = get_local_id(0) / TEAM;
    const index_t row = (index_t)get_group_id(0) * TEAMS + team;
//% for phase in code.phases

//% for total in phase.row_totals
    {{ total.type }} {{ total.operand }} = {{ total.identity }};
//% endfor
    // A team past the edge has no row, but still has to meet the others at the barrier.
    if (row < ROWS) {
        {{ declare(phase.setup.shared) | indent(8) }}
        {{ load_vectors(phase.setup.loads) | indent(8) }}
//% for statement in phase.setup.per_lane
        {{ statement.type }} {{ statement.name }}[LANES];
        #pragma unroll
        for (int lane = 0; lane < LANES; ++lane) {{ statement.name }}[lane] = {{ statement.code }};
//% endfor
        for (index_t column = member; column < VECTORS; column += TEAM) {
            {{ declare(phase.loop.shared) | indent(12) }}
            {{ load_vectors(phase.loop.loads) | indent(12) }}
//% for operand in phase.streamed
//% set start = "%s + (row * VECTORS + column) * LANES" % operand.name
            {{ load_vector(operand.type, code.lanes, operand.name + "_read", start) | indent(12) }}
//% endfor
//% for store in phase.stores
            {{ store.type }} {{ store.operand }}_lanes[LANES];
//% endfor
            #pragma unroll
            for (int lane = 0; lane < LANES; ++lane) {
                {{ declare(phase.loop.per_lane) | indent(16) }}
//% for store in phase.stores
                {{ store.operand }}_lanes[lane] = {{ store.value }};
//% endfor
//% for total in phase.row_totals
                {{ total.operand }} = {{ total.combine }}({{ total.operand }}, {{ total.value }});
//% endfor
            }
            {{ store_lanes(phase.stores) | indent(12) }}
        }
    }
//% if phase.row_totals
//% for total in phase.row_totals
    {{ total.operand }}_table[team][member] = {{ total.operand }};
//% endfor
    barrier(CLK_LOCAL_MEM_FENCE);
//% for total in phase.row_totals
    {{ total.operand }} = {{ total.operand }}_table[team][0];
    for (int other = 1; other < TEAM; ++other)
        {{ total.operand }} = {{ total.combine }}({{ total.operand }}, {{ total.operand }}_table[team][other]);
//% endfor
//% endif
//% endfor

    if (row < ROWS && member == 0) {
        {{ declare(code.ending) | indent(8) }}
//% for store in code.row_stores
        {{ store.operand }}[{{ store.offset }}] = {{ store.value }};
//% endfor
    }
}
