// What the two one-read kernels share.
#pragma once
#include "rows.cuh"

// The loss of row i, whose label was loaded a tile ago; leaves its slopes in `row`. A row past the
// end stands in for the last one with weight 0. Asks for what row i + leap will need.
template <class Loss, class Row, class T>
__device__ inline T pass_row(Row& row, const Targets<T>& targets, Label<T>& label, Size i,
                             Size leap, Size n) {
    if (i >= n) label.weight = 0;
    const Example<T> example = example_of<Loss>(targets, smaller(i, n - 1), label, row.classes);
    const Size next = smaller(i + leap, n - 1);
    label = Label<T>(targets, next);
    if (targets.table) {
        constexpr int SECTOR = 32 / sizeof(T);
        const T* table = targets.table + next * row.classes;
        for (int k = row.first * SECTOR; k < row.classes + SECTOR - 1; k += Row::lanes * SECTOR)
            prefetch(table + smaller(k, row.classes - 1));
    }
    return weighted_loss<Loss>(row, example);
}

// Stores a partial sum, or adds it to the earlier one. No other thread touches `sum`, so the atomic
// does not make the order uncertain; it is here because, unlike a load, it does not wait.
template <class T>
__device__ inline void deposit(T* sum, T term, bool adds) {
    if (adds) atomicAdd(sum, term);
    else *sum = term;
}
