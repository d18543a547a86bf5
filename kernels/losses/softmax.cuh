// Multinomial logistic regression: logsumexp(s) - s[y].
#pragma once
#include "rows.cuh"

struct Softmax {
    static constexpr bool coupled = true;

    template <class Row, class T>
    static __device__ T evaluate(Row& row, const Example<T>& example) {
        const int y = example.label;
        const T top = row_max(row, [](int, T s) { return s; });
        const T own = row.at(y) - top, own_term = exponential(own);
        // The rivals are summed apart: beside the true class's 1, a tiny loss would round to 0.
        const auto rival_term = [&](int k, T s) {
            return exponential((k == y ? -infinity<T>() : s) - top);
        };
        const T rivals = row_sum(row, rival_term);
        const T share = reciprocal(rivals + own_term);
        row.write([&](int k, T s) { return (k == y ? -rivals : rival_term(k, s)) * share; });
        return log1p(rivals + (own_term - 1)) - own;
    }
};

// Cross-entropy against the distribution in the table.
struct SoftLabelSoftmax {
    static constexpr bool coupled = true;

    template <class Row, class T>
    static __device__ T evaluate(Row& row, const Example<T>& example) {
        const T top = row_max(row, [](int, T s) { return s; });
        const T total = row_sum(row, [&](int, T s) { return exponential(s - top); });
        const T share = reciprocal(total), log_total = log(total);
        T value = 0;
        row.write([&](int k, T s) {
            value += example.table[k] * (log_total - (s - top));
            return exponential(s - top) * share - example.table[k];
        });
        return team_sum(row.team, value);
    }
};
