// The worst-violator hinge (Crammer and Singer), its proximal form, and the perceptron.
#pragma once
#include "rows.cuh"

template <bool PERCEPTRON>
struct WorstViolation {
    static constexpr bool coupled = true;

    template <class Row, class T>
    static __device__ T evaluate(Row& row, const Example<T>& example) {
        const int y = example.label;
        const T own = row.at(y);
        // Without costs, the worst violator is the best of the other scores.
        const bool costs = !PERCEPTRON && example.costs;
        const Best<T> rival = row_best(row, [&](int k, T s) {
            return k == y ? -infinity<T>() : costs ? (s - own) + example.margin(k) : s;
        });
        const T worst = costs ? rival.term : (rival.term - own) + T(!PERCEPTRON);
        write_rival(row, y, rival.k, PERCEPTRON ? worst >= 0 : worst > 0);
        return larger(worst, T(0));
    }
};

struct Hinge : WorstViolation<false> {};
struct Perceptron : WorstViolation<true> {};

// With z = s - s[y] + Δ[y] and β₀ in the table, the slope is β = max(β₀ + σz - τ, -e_y), where τ
// makes Σβ = 0, and the value is β·z - ‖β - β₀‖²/(2σ).
struct ProximalHinge {
    static constexpr bool coupled = true;

    template <class Row, class T>
    static __device__ T evaluate(Row& row, const Example<T>& example) {
        const int y = example.label;
        const T own_score = row.at(y), own = example.table[y], sigma = example.parameter;
        const auto violation = [&](int k, T s) {
            return k == y ? T(0) : (s - own_score) + example.margin(k);
        };
        // An explicit fma: every pass must round alike, or a class could flicker in and out.
        const auto rival = [&](int k, T s) {
            return k == y ? -infinity<T>() : fma(sigma, violation(k, s), example.table[k]);
        };

        // Michelot's iteration. τ only rises, so the count only falls and the loop ends. A row that
        // has settled is unchanged by the further rounds that its warp's other rows need.
        T tau = larger(row_max(row, rival) - 1, own);
        for (int previous = -1;;) {
            T total = 0;
            int count = 0;
            row.read([&](int k, T s) {
                const T v = rival(k, s);
                total += v > tau ? v : T(0);
                count += v > tau;
            });
            const bool own_active = own - tau > -1;
            count = team_sum(row.team, count) + own_active;
            if (!__any_sync(WHOLE_WARP, count != previous)) break;
            previous = count;
            total = team_sum(row.team, total) + (own_active ? own : T(-1));
            tau = larger(tau, total / T(larger(count, 1)));
        }

        const auto rival_slope = [&](int k, T s) { return larger(rival(k, s) - tau, T(0)); };
        const T rivals = row_sum(row, rival_slope);
        const T own_slope = own - tau > -1 ? -rivals : T(-1);
        T linear = 0, distance = 0;
        row.write([&](int k, T s) {
            const T slope = k == y ? own_slope : rival_slope(k, s), move = slope - example.table[k];
            linear += slope * violation(k, s);
            distance += move * move;
            return slope;
        });
        return team_sum(row.team, linear - distance / (2 * sigma));
    }
};

// Not a loss, but it fits a choosing row: the first class of highest score.
struct BestClass {
    static constexpr bool coupled = true;

    template <class Row, class T>
    static __device__ T evaluate(Row& row, const Example<T>&) {
        row.chosen = row_best(row, [](int, T s) { return s; }).k + row.first;
        return 0;
    }
};
