// A Hessian as one more loss: with q in the table, the slope at u is the product Hu.
#pragma once
#include "rows.cuh"

// ½uᵀ(diag(q) - qqᵀ/Σq)u if COUPLED, else ½uᵀdiag(q)u.
template <bool COUPLED>
struct Quadratic {
    static constexpr bool coupled = COUPLED;

    template <class Row, class T>
    static __device__ T evaluate(Row& row, const Example<T>& example) {
        const T* q = example.table;
        T mean = 0, value = 0;
        if constexpr (COUPLED)
            mean = row_sum(row, [&](int k, T u) { return q[k] * u; }) /
                   row_sum(row, [&](int k, T) { return q[k]; });
        row.write([&](int k, T u) {
            const T slope = q[k] * (u - mean);
            value += slope * (u - mean);
            return slope;
        });
        return team_sum(row.team, value) / 2;
    }
};

struct CoupledQuadratic : Quadratic<true> {};
struct SeparateQuadratic : Quadratic<false> {};
