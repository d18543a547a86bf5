// Multinomial logistic regression: logsumexp(s) - s[y].
#pragma once
#include "rows.cuh"

struct Softmax {
    static constexpr bool coupled = true;

    template <class Row, class T>
    static __device__ T evaluate(Row& row, const Example<T>& example) {
        const int y = example.label;
        const T own = row.at(y);
        // The rivals are summed apart: beside the true class's 1, a tiny loss would round to 0.
        const auto rival = [&](int k, T s) { return k == y ? -infinity<T>() : s; };
        const Exponentials<T> others = row_exponentials(row, rival);
        const T top = larger(others.top, own), scale = exponential(others.top - top);
        const T rivals = others.total * scale, own_term = exponential(own - top);
        const T share = reciprocal(rivals + own_term);
        // These are the exponentials of the sum above, so a row in registers takes them only once.
        row.write([&](int k, T s) { return exponential(rival(k, s) - others.top); }, scale * share);
        row.amend(y, -rivals * share);
        return log1p(rivals + (own_term - 1)) - (own - top);
    }
};

// Cross-entropy against the distribution in the table.
struct SoftLabelSoftmax {
    static constexpr bool coupled = true;

    template <class Row, class T>
    static __device__ T evaluate(Row& row, const Example<T>& example) {
        const Exponentials<T> all = row_exponentials(row, [](int, T s) { return s; });
        const T top = all.top, share = reciprocal(all.total), log_total = log(all.total);
        T value = 0;
        row.write([&](int k, T s) {
            value += example.table[k] * (log_total - (s - top));
            return exponential(s - top) * share - example.table[k];
        });
        return team_sum(row.team, value);
    }
};
