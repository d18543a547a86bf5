// Tensor-core products of a 16×16 block of X with a 16×8 block of floats (weights or slopes), with
// each operand split into a high and a low part wherever one part would round it.
//
// With g = lane / 4 and t = lane % 4, a lane's four floats are at inner indices 2t, 2t + 1, 2t + 8
// and 2t + 9 of column g. `pack` turns them into the four words that `multiply` takes.
#pragma once
#include "numbers.cuh"

using Words = Packet<unsigned, 4>;

// float32 and float16 X, through TF32, which has float's range and so needs no scaling. Three
// products (two for float16, which TF32 holds exactly) leave an error near 2⁻²².
template <class Stored>
struct Fragment {
    static constexpr bool SPLIT = same_type<Stored, float>;
    unsigned high[2][4], low[2][4];

    // The order of an inner index is free, so mma's t and t + 4 are read as 2t and 2t + 1.
    template <bool TRANSPOSED>
    __device__ void load(const Stored* block, int pitch, int lane) {
#pragma unroll
        for (int half = 0; half < 2; ++half)
#pragma unroll
            for (int lower = 0; lower < 2; ++lower) {
                const int outer = lane / 4 + 8 * lower, inner = lane % 4 * 2 + 8 * half;
                Packet<Stored, 2> pair;
                if constexpr (TRANSPOSED)
                    pair = {{block[inner * pitch + outer], block[(inner + 1) * pitch + outer]}};
                else
                    pair = *(const Packet<Stored, 2>*)(block + outer * pitch + inner);
#pragma unroll
                for (int c = 0; c < 2; ++c) {
                    const float x = widen(pair.at[c]);
                    const int word = lower + 2 * c;
                    if constexpr (SPLIT) split_tf32(x, high[half][word], low[half][word]);
                    else high[half][word] = __float_as_uint(x);
                }
            }
    }

    static __device__ Words pack(float a, float b, float c, float d) {
        return {{__float_as_uint(a), __float_as_uint(b), __float_as_uint(c), __float_as_uint(d)}};
    }

    __device__ void multiply(float (&sums)[4], Words words) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            unsigned high0, low0, high1, low1;
            split_tf32(__uint_as_float(words.at[2 * half]), high0, low0);
            split_tf32(__uint_as_float(words.at[2 * half + 1]), high1, low1);
            if constexpr (SPLIT) mma_tf32(sums, low[half], high0, high1);
            mma_tf32(sums, high[half], low0, low1);
            mma_tf32(sums, high[half], high0, high1);
        }
    }
};

// bfloat16 X as it is. Two products keep 16 bits of the other operand.
template <>
struct Fragment<BFloat> {
    unsigned words[4];

    template <bool TRANSPOSED>
    __device__ void load(const BFloat* block, int pitch, int lane) {
        const int outer = lane & 8, inner = (lane & 16) / 2;  // where this lane's 8×8 matrix starts
        const int row = lane % 8 + (TRANSPOSED ? inner : outer);
        load_matrices<TRANSPOSED>(words, block + row * pitch + (TRANSPOSED ? outer : inner));
    }

    static __device__ unsigned remainders(unsigned high, float first, float second) {
        return pack_bfloats(first - __uint_as_float(high << 16),
                            second - __uint_as_float(high & 0xffff0000u));
    }

    static __device__ Words pack(float a, float b, float c, float d) {
        const unsigned front = pack_bfloats(a, b), back = pack_bfloats(c, d);
        return {{front, back, remainders(front, a, b), remainders(back, c, d)}};
    }

    __device__ void multiply(float (&sums)[4], Words other) const {
        mma_bfloat(sums, words, other.at[2], other.at[3]);
        mma_bfloat(sums, words, other.at[0], other.at[1]);
    }
};
