// A weighted sum of rows that lie anywhere in memory.
#pragma once
#include "numbers.cuh"

// Adds factor(e) times the values at source(e), for e = first, first + step, ... below count.
// BATCH loads are in flight at once.
template <class Stored, int BATCH, class T, int WIDTH, class Factor, class Source>
__device__ inline void add_terms(RunningSum<T> (&sums)[WIDTH], int first, int count, int step,
                                 Factor factor, Source source) {
#pragma unroll 1
    for (; first < count; first += BATCH * step) {
        T factors[BATCH];
        Packet<Stored, WIDTH> packets[BATCH];
#pragma unroll
        for (int j = 0; j < BATCH; ++j) {
            // Past the end the last term is loaded again, as a branch would serialise the loads.
            const int e = smaller(first + j * step, count - 1);
            factors[j] = first + j * step < count ? factor(e) : T(0);
            packets[j] = *(const Packet<Stored, WIDTH>*)source(e);
        }
#pragma unroll
        for (int c = 0; c < WIDTH; ++c) {
            T batch = 0;
#pragma unroll
            for (int j = 0; j < BATCH; ++j) batch += factors[j] * T(widen(packets[j].at[c]));
            sums[c].add(batch);
        }
    }
}
