// What the two one-read kernels share.
#pragma once
#include "register_row.cuh"

// The loss of row i, whose label was loaded a tile ago; leaves its slopes in `row`. A row past the
// end takes the last one's targets, with weight 0. Asks for what row i + leap will need.
template <class Loss, int K, class Row, class T>
__device__ inline T pass_row(Row& row, const Targets<T>& targets, Label<T>& label, Size i, int leap,
                             Size n) {
    if (i >= n) label.weight = 0;
    const Example<T> example = example_of<Loss>(targets, smaller(i, n - 1), label, K, row.first);
    const Size next = smaller(i + leap, n - 1);
    label = Label<T>(targets, next);
    if (targets.table) {
        // The rows around this one ask for the sectors that it shares with them.
        constexpr int SECTOR = 32 / sizeof(T), LANES = decltype(row.team)::SIZE;
#pragma unroll
        for (int k = 0; k < K; k += LANES * SECTOR)
            prefetch(targets.table + next * K + smaller(k + row.first * SECTOR, K - 1));
    }
    return weighted_loss<Loss>(row, example);
}

// Rows past the end of X are never copied. Their slope is 0, but 0 times raw memory could be NaN;
// after this a room holds only zeros and earlier rows.
__device__ inline void clear_shared(void* start, int bytes) {
    using Chunk = Packet<unsigned, 4>;
    for (int i = threadIdx.x; i < bytes / 16; i += blockDim.x) ((Chunk*)start)[i] = Chunk{};
    __syncthreads();
}
