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
        T own = 0, mean = 0, value = 0;
        if constexpr (COUPLED) {
            // Where q is nearly all on the true class, its slope would otherwise round to nothing.
            own = row.at(example.label);
            mean = row_sum(row, [&](int k, T u) { return q[k] * (u - own); }) /
                   row_sum(row, [&](int k, T) { return q[k]; });
        }
        row.write([&](int k, T u) {
            const T centred = (u - own) - mean, slope = q[k] * centred;
            value += slope * centred;
            return slope;
        });
        return team_sum(row.team, value) / 2;
    }
};

struct CoupledQuadratic : Quadratic<true> {};
struct SeparateQuadratic : Quadratic<false> {};
