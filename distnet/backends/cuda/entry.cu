//% if is_batch
// Several kernels in one launch. Each block finds its job in a table: the number of its code, its
// first block, its rows and row blocks, and then its operands.
extern "C" __global__ __launch_bounds__(THREADS) void {{ name }}(
    const int32_t *__restrict__ job_of_block, const int64_t *__restrict__ table)
{
    const int64_t *const job = table + job_of_block[blockIdx.x];
//% if team.starts_early
    wait_for_earlier_kernels();
//% endif
    switch (job[0]) {
//% for body, code in bodies
    case {{ loop.index0 }}:
        {{ body }}(
//% for operand in code.operands
            ({{ operand.type }} *)job[{{ 4 + loop.index0 }}],
//% endfor
            job[2], job[3], blockIdx.x - job[1], false);
        break;
//% endfor
    }
}
//% else
//% set body, code = bodies[0]
//% set resident = team.resident_blocks
extern "C" __global__ __launch_bounds__({{ team.threads }}{{ ", %d" % resident if resident }}) void {{ name }}(
//% for operand in code.operands
    {{ "" if operand.written else "const " }}{{ operand.type }} *{{ "" if team.starts_early else "__restrict__ " }}{{ operand.name }},
//% endfor
    int64_t rows, int64_t row_blocks, int64_t backwards)
{
//% if team.starts_early
    wait_for_earlier_kernels();
//% endif
    {{ body }}(
//% for operand in code.operands
        {{ operand.name }},
//% endfor
        rows, row_blocks, blockIdx.x, backwards);
}
//% endif

