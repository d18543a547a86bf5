// What a loss sees: one row of scores, wherever a kernel keeps it, and that row's targets.
//
// A row offers
//   read(f)          calls f(k, score) for this thread's classes in rising order, at any time;
//   at(k)            the score of class k, to the whole team;
//   write(f, scale)  takes scale·f(k, score) as each class's slope: once, after the last read;
//   amend(k, slope)  afterwards, replaces a slope that was written as 0. It spares `write` a test;
//   team             for reductions.
// Each thread counts classes from its own first one, and its `Example` does too. So in unrolled
// code k is a constant, and `k == label` or `table[k]` is one instruction.
#pragma once
#include "teams.cuh"

// Field for field, `TARGETS` in launch.py. Absent arrays are null.
template <class T>
struct Targets {
    const void* labels;
    const T* weights;
    const T* table;
    const T* cost;
    Size label_bytes;
    Size cost_by_row;
    Size centring;  // see `Dither`
    double parameter;
    float least_weight;  // 0, or -∞
};

// Loaded apart from its use, so that a kernel can ask for it a tile ahead.
template <class T>
struct Label {
    int low = 0, high = 0;  // the halves of an int64
    T weight = 1;

    __device__ Label(const Targets<T>& targets, Size row) {
        if (targets.labels) {
            auto* words = (const int*)((const char*)targets.labels + row * targets.label_bytes);
            low = words[0];
            if (targets.label_bytes == 8) high = words[1];
        }
        if (targets.weights) weight = targets.weights[row];
    }

    // That of the lane whose number differs from this one's in the bits of `distance`.
    __device__ Label of_lane(int distance) const {
        Label other = *this;
        other.low = __shfl_xor_sync(WHOLE_WARP, low, distance);
        other.high = __shfl_xor_sync(WHOLE_WARP, high, distance);
        other.weight = __shfl_xor_sync(WHOLE_WARP, weight, distance);
        return other;
    }
};

// A loss with target margins. As a type, it costs the loss without them no branch.
template <class Loss> struct WithCosts : Loss {};
template <class Loss> constexpr bool has_costs = false;
template <class Loss> constexpr bool has_costs<WithCosts<Loss>> = true;

template <class T>
struct Example {
    int classes;
    int label;  // always one of the classes
    T weight;   // NaN if the label or the weight was not valid
    T parameter;
    const T* table;
    const T* cost;
    bool costs;  // known when compiling

    __device__ T margin(int k) const { return costs ? cost[k] : T(1); }
};

// For a thread whose classes start at `first`.
template <class Loss, class T>
__device__ inline Example<T> example_of(const Targets<T>& targets, Size row, Label<T> given,
                                        int classes, int first) {
    const unsigned labels = Loss::coupled ? classes : larger(classes, 2);
    const bool in_range = given.high == 0 && (unsigned)given.low < labels;
    const bool valid =
        in_range && given.weight >= targets.least_weight && fabs(given.weight) < infinity<T>();
    const int label = in_range ? given.low : 0;
    return {classes,
            label - first,
            valid ? given.weight : not_a_number<T>(),
            T(targets.parameter),
            targets.table + row * classes + first,
            targets.cost + (targets.cost_by_row ? row : label) * classes + first,
            has_costs<Loss>};
}

// What every kind of row has. One that CHOOSES keeps no slopes, only the class of positive slope.
template <class T, class Team, bool CHOOSING>
struct RowState {
    using Real = T;
    static constexpr bool CHOOSES = CHOOSING;
    Team team;
    int first = 0;  // this thread's first class
    T weight;
    int chosen = -1;
    mutable T poison = 0;  // 0·score is NaN for NaN and ±∞, else 0

    __device__ void inspect(T score) const { poison = fma(score, T(0), poison); }
};

template <class Row, class F, class T = typename Row::Real>
__device__ inline T row_sum(const Row& row, F term) {
    T total = 0;
    row.read([&](int k, T s) { total += term(k, s); });
    return team_sum(row.team, total);
}

template <class Row, class F, class T = typename Row::Real>
__device__ inline T row_max(const Row& row, F term) {
    T top = -infinity<T>();
    row.read([&](int k, T s) { top = larger(top, term(k, s)); });
    return team_max(row.team, top);
}

template <class T>
struct Best {
    T term;
    int k;
};

// The largest term and the first class that has it, in one sweep.
template <class Row, class F, class T = typename Row::Real>
__device__ inline Best<T> row_best(const Row& row, F term) {
    Best<T> own = {-infinity<T>(), 0};
    row.read([&](int k, T s) {
        const T offered = term(k, s);
        if (offered > own.term) own = {offered, k};
    });
    const T top = team_max(row.team, own.term);
    return {top, team_min(row.team, own.term == top ? own.k + row.first : 0x7fffffff) - row.first};
}

template <class T>
struct Exponentials {
    T top;    // the largest term
    T total;  // Σ exp(term - top)
};

// A row that is not in registers is swept once, with a running maximum.
template <class Row, class F, class T = typename Row::Real>
__device__ inline Exponentials<T> row_exponentials(const Row& row, F term) {
    if constexpr (Row::IN_REGISTERS) {
        const T top = larger(row_max(row, term), lowest<T>());
        return {top, row_sum(row, [&](int k, T s) { return exponential(term(k, s) - top); })};
    } else {
        T own = lowest<T>(), total = 0;
        row.read([&](int k, T s) {
            const T offered = term(k, s), ratio = exponential(-fabs(offered - own));
            total = offered > own ? fma(total, ratio, T(1)) : total + ratio;
            own = larger(own, offered);
        });
        const T top = team_max(row.team, own);
        return {top, team_sum(row.team, total * exponential(own - top))};
    }
}

// In place of `write`, for slopes that are 0 but for -1 at the label and 1 at a violating rival.
template <class Row, class T = typename Row::Real>
__device__ inline void write_rival(Row& row, int label, int rival, bool violates) {
    if constexpr (Row::CHOOSES) {
        row.chosen = violates ? rival + row.first : -1;
    } else {
        row.clear();
        if (violates) {
            row.amend(label, T(-1));
            row.amend(rival, T(1));
        }
    }
}

// Leaves weighted slopes in the row and returns the weighted loss, which is NaN for bad input.
template <class Loss, class Row, class T>
__device__ inline T weighted_loss(Row& row, const Example<T>& example) {
    if constexpr (Row::IN_REGISTERS) row.read([&](int, T s) { row.inspect(s); });
    row.weight = example.weight;
    const T value = Loss::evaluate(row, example);
    return value * example.weight + team_sum(row.team, row.poison);
}

// What a choosing row leaves: the label in the high word and the chosen class in the low one, or
// -1 if there is none or the row is bad. Without labels that is just the class.
template <class Row, class T>
__device__ inline Size choice_of(const Row& row, const Example<T>& example, T value) {
    const bool none = row.chosen < 0 || value != value;
    return none ? -1 : (Size)(example.label + row.first) << 32 | row.chosen;
}
