// What the teams of row_kernel.cu do together. All members get the same bits from a reduction.

template <int TEAM, typename Value, typename Combine>
INLINE Value across_warp(Value own, Combine combine) {
    #pragma unroll
    for (int distance = 1; distance < (TEAM < 32 ? TEAM : 32); distance *= 2)
        own = combine(own, (Value)__shfl_xor_sync(0xFFFFFFFF, own, distance));
    return own;
}

template <int ENTRIES, typename Value, typename Combine>
INLINE Value across_table(const Value *table, Combine combine) {
    Value total = table[0];
    #pragma unroll
    for (int entry = 1; entry < ENTRIES; ++entry) total = combine(total, table[entry]);
    return total;
}

// Each team has a barrier of its own, so that one loads while another computes.
template <int TEAM, int TEAMS> INLINE void meet_team() {
    if constexpr (TEAMS == 1) __syncthreads();
    else asm volatile("bar.sync %0, %1;" :: "r"(1 + threadIdx.x / TEAM), "n"(TEAM) : "memory");
}

// Each thread copies the vectors that it will read, so it need not wait for the others.
template <int TEAM, int VECTORS, int LANES, typename Element>
INLINE void hold_in_shared_memory(Element *held, const Element *row) {
    typedef typename Vector<Element, LANES>::Piece Piece;
    constexpr int PIECES = Vector<Element, LANES>::PIECES;
    #pragma unroll 4
    for (int column = threadIdx.x; column < VECTORS; column += TEAM) {
        #pragma unroll
        for (int piece = column * PIECES; piece < (column + 1) * PIECES; ++piece) {
            Piece *const to = (Piece *)held + piece;
            const Piece *const from = (const Piece *)row + piece;
#if __CUDA_ARCH__ >= 800
            if constexpr (sizeof(Piece) == 16)
                asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                             :: "r"((uint32_t)__cvta_generic_to_shared(to)), "l"(from) : "memory");
            else
#endif
                *to = *from;
        }
    }
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
