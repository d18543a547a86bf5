// What the two one-read kernels share.
#pragma once
#include "rows.cuh"

// Classes first, first + LANES, ... of K, in the registers of LANES lanes that are STEP apart.
template <class T, int K, int LANES, int STEP>
struct RegisterRow : Weighing<T> {
    static constexpr int SLOTS = (K + LANES - 1) / LANES;
    WarpTeam<LANES, STEP> team;
    int first;
    T slots[SLOTS];

    __device__ explicit RegisterRow(int first) : first(first) {}

    __device__ bool holds(int j) const { return j < K / LANES || first + j * LANES < K; }

    template <class F>
    __device__ void read(F f) const {
#pragma unroll
        for (int j = 0; j < SLOTS; ++j)
            if (holds(j)) f(first + j * LANES, slots[j]);
    }

    __device__ T at(int wanted) const {
        T score = 0;
        read([&](int k, T s) { score = k == wanted ? s : score; });
        return team_sum(team, score);
    }

    template <class F>
    __device__ void write(F f) {
#pragma unroll
        for (int j = 0; j < SLOTS; ++j)
            slots[j] = holds(j) ? this->weighed(f(first + j * LANES, slots[j]), slots[j]) : T(0);
    }
};

// The loss of row i, whose label was loaded a tile ago; leaves its slopes in `row`. A row past the
// end takes the last one's targets, with weight 0. Asks for what row i + leap will need.
template <class Loss, class T, int K, int LANES, int STEP>
__device__ inline T pass_row(RegisterRow<T, K, LANES, STEP>& row, const Targets<T>& targets,
                             Label<T>& label, Size i, int leap, Size n) {
    if (i >= n) label.weight = 0;
    const Example<T> example = example_of<Loss>(targets, smaller(i, n - 1), label, K);
    const Size next = smaller(i + leap, n - 1);
    label = Label<T>(targets, next);
    if (targets.table) {
        // The rows around this one ask for the sectors that it shares with them.
        constexpr int SECTOR = 32 / sizeof(T);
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

// Stores a partial sum, or adds it to the earlier one. No other thread touches `sum`, so the atomic
// does not make the order uncertain; it is here because, unlike a load, it does not wait.
template <class T>
__device__ inline void deposit(T* sum, T term, bool adds) {
    if (adds) atomicAdd(sum, term);
    else *sum = term;
}
