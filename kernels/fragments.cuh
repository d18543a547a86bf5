// Tensor-core products of a 16×16 block of X with a 16×8 block of weights or slopes (sm_80).
//
// Where one 16-bit value would round an operand, it is a sum of bfloat16 parts, which have float's
// range and so need no scaling. Products of parts that are too small to matter are left out: so
// float32 takes 6 products, and is as exact as FMAs are.
//
// A tensor core aligns a sum's terms to the largest, and cuts each towards zero. That bias grows
// with the length of a sum, so callers multiply into zeroed registers and add those up themselves.
// The products of two bfloat16 have 16 bits and are seldom cut at all; those of TF32 have 22.
#pragma once
#include "numbers.cuh"

// With g = lane / 4 and t = lane % 4, each part's words hold inner indices 2t and 2t + 1, then
// 2t + 8 and 2t + 9, of column g.
template <int PARTS>
struct Factor {
    unsigned front[PARTS], back[PARTS];

    static __device__ Factor of(float a, float b, float c, float d) {
        const auto first = split_pair<PARTS>(a, b), second = split_pair<PARTS>(c, d);
        Factor factor;
#pragma unroll
        for (int part = 0; part < PARTS; ++part) {
            factor.front[part] = first.at[part];
            factor.back[part] = second.at[part];
        }
        return factor;
    }

    // 16-bit values are their own one part.
    template <class Short>
    static __device__ Factor of(Short a, Short b, Short c, Short d) {
        return {{a.bits | (unsigned)b.bits << 16}, {c.bits | (unsigned)d.bits << 16}};
    }
};

// A block of X, exactly, as parts of the type Short.
template <class Stored, class Short = BFloat>
struct Fragment {
    static constexpr int PARTS = same_type<Stored, Short> ? 1 : sizeof(Stored) == 2 ? 2 : 3;
    unsigned words[PARTS][4];

    __device__ void split(int word, float first, float second) {
        const auto parts = split_pair<PARTS>(first, second);
#pragma unroll
        for (int part = 0; part < PARTS; ++part) words[part][word] = parts.at[part];
    }

    // From shared memory, where the inner index runs along a row, or if TRANSPOSED down a column.
    template <bool TRANSPOSED>
    __device__ void load(const Stored* block, int pitch, int lane) {
        if constexpr (sizeof(Stored) == 2) {
            const int outer = lane & 8, inner = (lane & 16) / 2;  // where this lane's 8×8 starts
            const int row = lane % 8 + (TRANSPOSED ? inner : outer);
            load_matrices<TRANSPOSED>(words[0], block + row * pitch + (TRANSPOSED ? outer : inner));
        }
        if constexpr (PARTS > 1)
#pragma unroll
            for (int word = 0; word < 4; ++word) {
                const int outer = lane / 4 + word % 2 * 8, inner = lane % 4 * 2 + word / 2 * 8;
                if constexpr (sizeof(Stored) == 2) {
                    const unsigned pair = words[0][word];
                    split(word, half_to_float(pair & 0xffff), half_to_float(pair >> 16));
                } else if constexpr (TRANSPOSED) {
                    split(word, block[inner * pitch + outer], block[(inner + 1) * pitch + outer]);
                } else {
                    const auto pair = *(const Packet<float, 2>*)(block + outer * pitch + inner);
                    split(word, pair.at[0], pair.at[1]);
                }
            }
    }

    // The smallest products go first, while the sum is small enough to keep their digits.
    template <int OTHER_PARTS>
    __device__ void multiply(float (&sums)[4], const Factor<OTHER_PARTS>& other) const {
#pragma unroll
        for (int order = (PARTS > OTHER_PARTS ? PARTS : OTHER_PARTS) - 1; order >= 0; --order)
#pragma unroll
            for (int part = 0; part < PARTS; ++part) {
                const int j = order - part;
                if (j < 0 || j >= OTHER_PARTS) continue;
                if constexpr (same_type<Short, Half>)
                    mma_half(sums, words[part], other.front[j], other.back[j]);
                else
                    mma_bfloat(sums, words[part], other.front[j], other.back[j]);
            }
    }
};

__device__ inline void add_block(float (&sums)[4], const float (&terms)[4]) {
#pragma unroll
    for (int e = 0; e < 4; ++e) sums[e] += terms[e];
}
