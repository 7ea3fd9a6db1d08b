//% macro declare(statements)
//% for statement in statements
const {{ statement.type }} {{ statement.name }} = {{ statement.code }};
//% endfor
//% endmacro

// Leaves the total of all lanes in the first. Halving keeps most of the steps in vectors.
//% macro fold_lanes(array, combine)
//% for count, distance in halvings(code.lanes)
#pragma omp simd
for (index_t lane = 0; lane < {{ count }}; ++lane)
    {{ array }}[lane] = {{ combine }}({{ array }}[lane], {{ array }}[lane + {{ distance }}]);
//% endfor
//% endmacro
