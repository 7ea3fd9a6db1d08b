//% macro declare(statements)
//% for statement in statements
const {{ statement.type }} {{ statement.name }} = {{ statement.code }};
//% endfor
//% endmacro

//% macro load_all(loads)
//% for load in loads
Vector<{{ load.type }}, {{ load.length }}> {{ load.name }};
{{ load.name }}.load({{ load.operand }} + ({{ load.offset }}));
//% endfor
//% endmacro

// The lanes of each result are gathered in registers, and then stored together.
//% macro declare_results(stores)
//% for store in stores
//% if store.form == "bits"
uint32_t {{ store.operand }}_bits = 0;
//% else
Vector<{{ store.type }}, LANES> {{ store.operand }}_lanes;
//% endif
//% endfor
//% endmacro

//% macro fill_results(stores)
//% for store in stores
//% if store.form == "bits"
{{ store.operand }}_bits |= (uint32_t)({{ store.value }}) << lane;
//% else
{{ store.operand }}_lanes[lane] = {{ store.value }};
//% endif
//% endfor
//% endmacro

//% macro store_results(stores)
//% for store in stores
//% if store.form == "bits"
{{ store.operand }}[{{ store.offset }}] = {{ store.operand }}_bits;
//% elif store.form == "vector"
{{ store.operand }}_lanes.store({{ store.operand }} + ({{ store.offset }}));
//% else
#pragma unroll
for (int lane = 0; lane < LANES; ++lane)
    {{ store.operand }}[{{ store.offset }} + lane] = {{ store.operand }}_lanes[lane];
//% endif
//% endfor
//% endmacro
