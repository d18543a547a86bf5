// A team is the threads that share one row of scores. Its reductions run in a fixed order and give
// every member the same bits. Whole warps take part, so callers must not diverge around them.
#pragma once
#include "numbers.cuh"

// LANES lanes of a warp, STEP apart.
template <int LANES, int STEP = 1>
struct WarpTeam {
    static constexpr int SIZE = LANES;

    template <class T, class Combine>
    __device__ T reduce(T x, Combine combine) const {
#pragma unroll
        for (int distance = STEP; distance < LANES * STEP; distance *= 2)
            x = combine(x, __shfl_xor_sync(WHOLE_WARP, x, distance));
        return x;
    }
};

// A whole block, which lends it the first BLOCK_TEAM_BYTES of shared memory.
constexpr int BLOCK_TEAM_BYTES = 32 * sizeof(double);

template <int THREADS>
struct BlockTeam {
    static constexpr int SIZE = THREADS;

    template <class T, class Combine>
    __device__ T reduce(T x, Combine combine) const {
        T* by_warp = (T*)shared_memory();
        x = WarpTeam<32>().reduce(x, combine);
        __syncthreads();  // a slow warp may still be reading the previous reduction
        if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = x;
        __syncthreads();
        return WarpTeam<THREADS / 32>().reduce(by_warp[threadIdx.x % (THREADS / 32)], combine);
    }
};

template <int THREADS, bool IN_WARP = (THREADS <= 32)> struct TeamOf : WarpTeam<THREADS> {};
template <int THREADS> struct TeamOf<THREADS, false> : BlockTeam<THREADS> {};

template <class Team, class T>
__device__ inline T team_sum(Team team, T x) {
    return team.reduce(x, [](T a, T b) { return a + b; });
}

template <class Team, class T>
__device__ inline T team_max(Team team, T x) {
    return team.reduce(x, [](T a, T b) { return larger(a, b); });
}

template <class Team, class T>
__device__ inline T team_min(Team team, T x) {
    return team.reduce(x, [](T a, T b) { return smaller(a, b); });
}
