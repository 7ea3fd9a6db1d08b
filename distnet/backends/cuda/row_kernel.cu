//% from "parts.cu" import declare, load_all, declare_results, fill_results, store_results
//% set unroll = "#pragma unroll" if team.holds_in == "registers" else "#pragma unroll 4"
// The work of one block. Its threads form teams, each of which takes a row through all phases. A
// thread has the same columns in every phase and in every row.
INLINE void {{ name }}(
//% for operand in code.operands
    {{ "" if operand.written else "const " }}{{ operand.type }} *{{ "" if team.starts_early else "__restrict__ " }}{{ operand.name }},
//% endfor
    int64_t, uint32_t blocks, uint32_t block, bool backwards)
{
    typedef int{{ code.index_bits }}_t index_t;
    typedef uint{{ code.index_bits }}_t unsigned_index_t;
    constexpr int LANES = {{ code.lanes }}, VECTORS = {{ code.vectors }}, WIDTH = LANES * VECTORS;
    constexpr int TEAM = {{ team.row_threads }}, TEAMS = {{ team.per_block }};
    constexpr int TURNS = (VECTORS + TEAM - 1) / TEAM, WARPS = (TEAM + 31) / 32;
    constexpr index_t ROWS = {{ code.rows }};
    const int member = threadIdx.x % TEAM, team = threadIdx.x / TEAM;
    // A thread past the edge works on the last vector, and drops what it finds.
    const auto is_column = [&](int turn) {
        return (turn + 1) * TEAM <= VECTORS || turn * TEAM + member < VECTORS;
    };
    const auto column_at = [&](int turn) { return is_column(turn) ? turn * TEAM + member : VECTORS - 1; };

//% for total in code.totals
    Vector<{{ total.type }}, LANES> {{ total.operand }}_total[TURNS];
    #pragma unroll
    for (int place = 0; place < TURNS * LANES; ++place)
        {{ total.operand }}_total[place / LANES][place % LANES] = {{ total.identity }};
//% endfor

    int parity = 0;
    #pragma unroll 1
    for (index_t first = block * TEAMS; first < ROWS; first += blocks * TEAMS, parity ^= 1) {
        const bool is_row = ROWS % TEAMS == 0 || first + team < ROWS;
        const index_t place = is_row ? first + team : ROWS - 1;
        const index_t row = backwards ? ROWS - 1 - place : place;

//% if team.holds_in == "registers"
//% for operand in code.streamed
        Vector<{{ operand.type }}, LANES> {{ operand.name }}_held[TURNS];
        #pragma unroll
        for (int turn = 0; turn < TURNS; ++turn)
            {{ operand.name }}_held[turn].load({{ operand.name }} + (row * WIDTH + column_at(turn) * LANES));
//% endfor
//% elif team.holds_in == "shared memory"
        uint4 *vacant = shared_memory;
//% for operand in code.streamed
        {{ operand.type }} *const {{ operand.name }}_held = ({{ operand.type }} *)vacant;
        vacant += (WIDTH * sizeof({{ operand.type }}) + 15) / 16;
        hold_in_shared_memory<TEAM, VECTORS, LANES>({{ operand.name }}_held, {{ operand.name }} + row * WIDTH);
//% endfor
//% endif
//% for phase in code.phases

//% for total in phase.row_totals
        {{ total.type }} {{ total.operand }} = {{ total.identity }};
//% endfor
        {
            {{ declare(phase.setup.shared) | indent(12) }}
            {{ load_all(phase.setup.loads) | indent(12) }}
//% for statement in phase.setup.per_lane
            {{ statement.type }} {{ statement.name }}[LANES];
            #pragma unroll
            for (int lane = 0; lane < LANES; ++lane) {{ statement.name }}[lane] = {{ statement.code }};
//% endfor
            {{ unroll }}
            for (int turn = 0; turn < TURNS; ++turn) {
                const index_t column = column_at(turn);
                const bool is_inside = is_row && is_column(turn);
                {{ declare(phase.loop.shared) | indent(16) }}
                {{ load_all(phase.loop.loads) | indent(16) }}
//% for operand in phase.streamed
//% if team.holds_in == "registers"
                auto &{{ operand.name }}_read = {{ operand.name }}_held[turn];
//% else
//% set source = operand.name + ("_held" if team.holds_in else " + row * WIDTH")
                Vector<{{ operand.type }}, LANES> {{ operand.name }}_read;
                {{ operand.name }}_read.load({{ source }} + column * LANES);
//% endif
//% endfor
                {{ declare_results(phase.stores) | indent(16) }}
//% for total in phase.row_totals
                {{ total.type }} {{ total.operand }}_turn = {{ total.operand }};
//% endfor
                #pragma unroll
                for (int lane = 0; lane < LANES; ++lane) {
                    {{ declare(phase.loop.per_lane) | indent(20) }}
                    {{ fill_results(phase.stores) | indent(20) }}
//% for total in phase.row_totals
                    {{ total.operand }}_turn = {{ total.combine }}({{ total.operand }}_turn, {{ total.value }});
//% endfor
//% for total in phase.column_totals
//% set running = total.operand + "_total[turn][lane]"
                    if (is_inside) {{ running }} = {{ total.combine }}({{ running }}, {{ total.value }});
//% endfor
                }
                if (is_inside) {
//% for total in phase.row_totals
                    {{ total.operand }} = {{ total.operand }}_turn;
//% endfor
                    {{ store_results(phase.stores) | indent(20) }}
                }
            }

            // Rows take turns between two tables, since another warp may still read the last one.
//% for total in phase.row_totals
            const auto {{ total.operand }}_combine = []({{ total.type }} a, {{ total.type }} b) -> {{ total.type }} {
                return {{ total.combine }}(a, b);
            };
            __shared__ {{ total.type }} {{ total.operand }}_table[2][TEAMS][WARPS];
            {{ total.operand }} = across_warp<TEAM>({{ total.operand }}, {{ total.operand }}_combine);
            if (WARPS > 1 && member % 32 == 0)
                {{ total.operand }}_table[parity][team][member / 32] = {{ total.operand }};
//% endfor
//% if phase.row_totals
            if constexpr (WARPS > 1) {
                meet_team<TEAM, TEAMS>();
//% for total in phase.row_totals
                {{ total.operand }} = across_table<WARPS>({{ total.operand }}_table[parity][team], {{ total.operand }}_combine);
//% endfor
            }
//% endif
        }
//% endfor

        if (is_row && member == 0) {
            {{ declare(code.ending) | indent(12) }}
//% for store in code.row_stores
            {{ store.operand }}[{{ store.offset }}] = {{ store.value }};
//% endfor
        }
    }
//% for total in code.totals

    {
        {{ total.type }} *const table = ({{ total.type }} *)shared_memory;
        __syncthreads();
        #pragma unroll
        for (int turn = 0; turn < TURNS; ++turn)
            if (is_column(turn))
                {{ total.operand }}_total[turn].store(table + team * WIDTH + column_at(turn) * LANES);
        __syncthreads();
        for (int place = threadIdx.x; place < WIDTH; place += TEAM * TEAMS) {
            {{ total.type }} total = table[place];
            for (int other = 1; other < TEAMS; ++other)
                total = {{ total.combine }}(total, table[other * WIDTH + place]);
//% if code.atomic
            atomicAdd({{ total.operand }} + place, total);
//% else
            {{ total.operand }}[block * WIDTH + place] = {{ total.narrow }}(total);
//% endif
        }
    }
//% endfor
}

