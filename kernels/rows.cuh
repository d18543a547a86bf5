// What a loss sees: one row of scores, wherever a kernel keeps it, and that row's targets.
//
// A row offers
//   read(f)    calls f(k, score) for each of this thread's classes, any number of times;
//   at(k)      the score of class k, to the whole team;
//   write(f)   takes f(k, score) as the slope of each class: exactly once, after the last read;
//   team       for reductions.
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
    double parameter;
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
};

template <class T>
struct Example {
    int classes;
    int label;  // always in range
    T weight;   // NaN if the label or the weight was not valid
    T parameter;
    const T* table;
    const T* cost;

    __device__ T margin(int k) const { return cost ? cost[k] : T(1); }
};

template <class Loss, class T>
__device__ inline Example<T> example_of(const Targets<T>& targets, Size row, Label<T> given,
                                        int classes) {
    const unsigned labels = Loss::coupled ? classes : larger(classes, 2);
    const bool in_range = given.high == 0 && (unsigned)given.low < labels;
    const bool valid = in_range && given.weight >= 0 && given.weight < infinity<T>();
    const int label = in_range ? given.low : 0;
    return {classes,
            label,
            valid ? given.weight : not_a_number<T>(),
            T(targets.parameter),
            targets.table ? targets.table + row * classes : nullptr,
            targets.cost ? targets.cost + (targets.cost_by_row ? row : label) * classes : nullptr};
}

// What every row does as its slopes are written: weigh them, and notice a score that is not finite.
template <class T>
struct Weighing {
    using Real = T;
    T weight;
    T poison = 0;  // 0·score is NaN for NaN and ±∞, else 0

    __device__ T weighed(T slope, T score) {
        poison = fma(score, T(0), poison);
        return slope * weight;
    }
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

// The first class whose term is `value`.
template <class Row, class F, class T>
__device__ inline int row_find(const Row& row, F term, T value) {
    int first = 0x7fffffff;
    row.read([&](int k, T s) { first = term(k, s) == value ? smaller(first, k) : first; });
    return team_min(row.team, first);
}

// Leaves weighted slopes in the row and returns the weighted loss, which is NaN for bad input.
template <class Loss, class Row, class T>
__device__ inline T weighted_loss(Row& row, const Example<T>& example) {
    row.weight = example.weight;
    const T value = Loss::evaluate(row, example);
    return value * example.weight + team_sum(row.team, row.poison);
}
