// One thread's share of a one-read pass: every THREADS-th feature of W and dW, in registers.
//
// A thread's last feature may lie past the end of a row. It then reads the next row, or zeros, with
// weight 0, and its gradient is dropped: that is cheaper than a test at each load.
#pragma once
#include "numbers.cuh"

template <class T, int K, int D, int THREADS>
struct FeatureSlice {
    static constexpr int V = (D + THREADS - 1) / THREADS, PACKET = 16 / sizeof(T);
    T weights[K][V], gradient[K][V];

    template <class Weight>
    __device__ FeatureSlice(const Weight* W, Size class_stride, Size feature_stride, int first) {
#pragma unroll
        for (int k = 0; k < K; ++k)
#pragma unroll
            for (int j = 0; j < V; ++j) {
                const int feature = first + j * THREADS;
                const Weight* weight = W + k * class_stride + feature * feature_stride;
                weights[k][j] = feature < D ? widen(*weight) : T(0);
                gradient[k][j] = 0;
            }
    }

    // Classes [FIRST, FIRST + COUNT) of row `own`, summed over the SPAN lanes whose `own` differs
    // in its low bits. A lane visits rows in the order own ^ 0, own ^ 1, ..., so at each level of
    // the tree the half that it gives away is the half that its partner keeps: SPAN - 1 shuffles
    // a class serve SPAN rows, and none needs a select. For even D no two lanes share a bank.
    template <int SPAN, int FIRST, int COUNT, class Stored>
    __device__ void score_tree(const Stored* rows, int own, T* scores) const {
        if constexpr (SPAN == 1) {
#pragma unroll
            for (int j = 0; j < V; ++j) {
                // Single words, so that any D and any alignment cost the same.
                const T x = T(widen(rows[own * D + j * THREADS]));
#pragma unroll
                for (int k = 0; k < COUNT; ++k) {
                    const T weight = weights[FIRST + k][j];
                    scores[k] = j ? fma(x, weight, scores[k]) : x * weight;
                }
            }
        } else {
            T given[COUNT];
            score_tree<SPAN / 2, FIRST, COUNT>(rows, own, scores);
            score_tree<SPAN / 2, FIRST, COUNT>(rows, own ^ SPAN / 2, given);
#pragma unroll
            for (int k = 0; k < COUNT; ++k)
                scores[k] += __shfl_xor_sync(WHOLE_WARP, given[k], SPAN / 2);
        }
    }

    // All classes, at most 12 at a time, since the tree holds a value a class at each level.
    template <int SPAN, int FIRST = 0, class Stored>
    __device__ void score(const Stored* rows, int own, T* scores) const {
        constexpr int LEFT = K - FIRST, ROUNDS = (LEFT + 11) / 12;
        constexpr int COUNT = (LEFT + ROUNDS - 1) / ROUNDS;
        score_tree<SPAN, FIRST, COUNT>(rows, own, scores + FIRST);
        if constexpr (COUNT < LEFT) score<SPAN, FIRST + COUNT>(rows, own, scores);
    }

    // dW += slopes ⊗ row. Every lane of a team reads the same slopes, 16 bytes at a time.
    template <class Stored>
    __device__ void add_gradient(const Stored* row, const T* slopes) {
        T x[V];
#pragma unroll
        for (int j = 0; j < V; ++j) x[j] = T(widen(row[j * THREADS]));
#pragma unroll
        for (int first = 0; first < K; first += PACKET) {
            const Packet<T, PACKET> packet = *(const Packet<T, PACKET>*)(slopes + first);
#pragma unroll
            for (int k = first; k < first + PACKET && k < K; ++k)
#pragma unroll
                for (int j = 0; j < V; ++j)
                    gradient[k][j] = fma(packet.at[k - first], x[j], gradient[k][j]);
        }
    }
};

// Stores COUNT values 16 bytes at a time, filling the last packet with zeros.
template <int COUNT, class T>
__device__ inline void store_packets(T* to, const T* values) {
    constexpr int PACKET = 16 / sizeof(T);
#pragma unroll
    for (int first = 0; first < COUNT; first += PACKET) {
        Packet<T, PACKET> packet;
#pragma unroll
        for (int c = 0; c < PACKET; ++c) packet.at[c] = first + c < COUNT ? values[first + c] : 0;
        *(Packet<T, PACKET>*)(to + first) = packet;
    }
}
