//% macro declare(statements)
//% for statement in statements
const {{ statement.type }} {{ statement.name }} = {{ statement.code }};
//% endfor
//% endmacro

//% macro point_to(operands)
//% for operand in operands
//% set pointer = "global " + ("" if operand.written else "const ") + operand.type + " *"
{{ pointer }}const {{ operand.name }} = ({{ pointer }})({{ pointers[loop.index0] }});
//% endfor
//% endmacro

//% macro each_lane(form, lanes)
{% for lane in range(lanes) %}{{ form % lane }}{{ ", " if not loop.last }}{% endfor %}
{%- endmacro %}

//% macro load_vector(type, length, name, address)
//% set vector = vector_type(type, length)
const {{ vector }} {{ name }}_vector = *(global const {{ vector }} *)({{ address }});
const {{ type }} {{ name }}[] = { {{ each_lane(name + "_vector.s%d", length) }} };
//% endmacro

//% macro load_vectors(loads)
//% for load in loads
{{ load_vector(load.type, load.length, load.name, "%s + (%s)" % (load.operand, load.offset)) }}
//% endfor
//% endmacro

//% macro store_lanes(stores)
//% for store in stores
//% if store.form == "vector"
//% set vector = vector_type(store.type, code.lanes)
*(global {{ vector }} *)({{ store.operand }} + ({{ store.offset }})) =
    ({{ vector }})({{ each_lane(store.operand + "_lanes[%d]", code.lanes) }});
//% else
#pragma unroll
for (int lane = 0; lane < LANES; ++lane)
    {{ store.operand }}[{{ store.offset }} + lane] = {{ store.operand }}_lanes[lane];
//% endif
//% endfor
//% endmacro
