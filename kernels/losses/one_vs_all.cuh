// K binary losses side by side, each a function of the deficit u = -t·s, where t is +1 for the true
// class and -1 for the rest. A single column is a binary problem, with t = +1 for label 1.
#pragma once
#include "rows.cuh"

template <class T>
struct Term {
    T value, slope;
};

template <class Binary>
struct OneVsAll {
    static constexpr bool coupled = false;

    template <class Row, class T>
    static __device__ T evaluate(Row& row, const Example<T>& example) {
        const int positive = example.label - (example.classes == 1);
        T value = 0;
        row.write([&](int k, T s) {
            const Term<T> term = Binary::of_deficit(k == positive ? -s : s, k, example);
            value += term.value;
            return k == positive ? -term.slope : term.slope;
        });
        return team_sum(row.team, value);
    }
};

struct OvaLogistic : OneVsAll<OvaLogistic> {
    template <class T>
    static __device__ Term<T> of_deficit(T u, int, const Example<T>&) {
        const T tail = exponential(-fabs(u));
        return {log1p(tail) + larger(u, T(0)), (u < 0 ? tail : T(1)) * reciprocal(1 + tail)};
    }
};

struct OvaSquaredHinge : OneVsAll<OvaSquaredHinge> {
    template <class T>
    static __device__ Term<T> of_deficit(T u, int, const Example<T>&) {
        const T violation = larger(u + 1, T(0));
        return {violation * violation, 2 * violation};
    }
};

// max over a ≥ 0 of a(1 + u) - a²/4 - (a - a₀)²/(2σ), where a₀ = |table|.
struct ProximalOvaSquaredHinge : OneVsAll<ProximalOvaSquaredHinge> {
    template <class T>
    static __device__ Term<T> of_deficit(T u, int k, const Example<T>& example) {
        const T centre = fabs(example.table[k]), sigma = example.parameter;
        const T a = larger(fma(sigma, u + 1, centre) * (1 / (1 + sigma / 2)), T(0));
        return {a * (u + 1 - a / 4) - (a - centre) * (a - centre) * (T(0.5) / sigma), a};
    }
};

struct OvaHinge : OneVsAll<OvaHinge> {
    template <class T>
    static __device__ Term<T> of_deficit(T u, int, const Example<T>&) {
        return {larger(u + 1, T(0)), T(u + 1 > 0)};
    }
};

// max over a in [0, 1] of a(1 + u) - (a - a₀)²/(2σ), where a₀ = |table|.
struct ProximalOvaHinge : OneVsAll<ProximalOvaHinge> {
    template <class T>
    static __device__ Term<T> of_deficit(T u, int k, const Example<T>& example) {
        const T centre = fabs(example.table[k]), sigma = example.parameter;
        const T a = smaller(larger(fma(sigma, u + 1, centre), T(0)), T(1));
        return {a * (u + 1) - (a - centre) * (a - centre) * (T(0.5) / sigma), a};
    }
};

struct OvaPerceptron : OneVsAll<OvaPerceptron> {
    template <class T>
    static __device__ Term<T> of_deficit(T u, int, const Example<T>&) {
        return {larger(u, T(0)), T(u >= 0)};
    }
};
