// The number types and scalar functions that the kernels share.
#pragma once
#include "ptx.cuh"

// Sizes and offsets. A Python int reaches a kernel as this type, and a Python float as a double.
using Size = long long;

constexpr unsigned WHOLE_WARP = 0xffffffffu;

// Storage only: arithmetic is in float or double. CUDA's own headers would slow every compile.
struct Half { unsigned short bits; };
struct BFloat { unsigned short bits; };

template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;

// COUNT adjacent values that move in one instruction.
template <class T, int COUNT>
struct alignas(sizeof(T) * (COUNT & -COUNT) < 16 ? sizeof(T) * (COUNT & -COUNT) : 16) Packet {
    T at[COUNT];
};

__device__ inline float widen(Half x) { return half_to_float(x.bits); }
__device__ inline float widen(BFloat x) { return __uint_as_float((unsigned)x.bits << 16); }
__device__ inline float widen(float x) { return x; }
__device__ inline double widen(double x) { return x; }

// To nearest, ties to even.
template <class Short>
__device__ inline Short narrow(float x) {
    if constexpr (same_type<Short, Half>) {
        return {float_to_half(x)};
    } else {
        const unsigned bits = __float_as_uint(x);
        return {(unsigned short)(x != x ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16)};
    }
}

// What `dithered` adds to a row. It comes from the row's number alone, so the bits are the same
// every time. A few rows have nothing to average over, so the first ones round to nearest.
__device__ inline unsigned dither_of(Size row) {
    return row < 32 ? 1u << 31 : (unsigned)row * 0x9e3779b9u;
}

// x with Short's precision: up or down, with odds that make the mean exact. Rounding to nearest
// errs the same way on every like slope, such as a flat softmax's 1/K, and that error grows with n
// where the gradient grows with √n. A NaN may come out as 0; its row's loss still shows it.
template <class Short>
__device__ inline float dithered(float x, unsigned dither) {
    constexpr int DROPPED = same_type<Short, Half> ? 13 : 16;
    return __uint_as_float((__float_as_uint(x) + (dither >> (32 - DROPPED))) >> DROPPED << DROPPED);
}

// Two floats, cut to bfloat16, in a word with `first` in its low half.
__device__ inline unsigned upper_halves(float first, float second) {
    return __byte_perm(__float_as_uint(first), __float_as_uint(second), 0x7632);
}

// Two floats as sums of bfloat16 parts, the largest part first. Needs sm_80. Three parts are exact,
// and there the first is cut and not rounded, since the largest floats would round to infinity.
template <int PARTS>
__device__ inline Packet<unsigned, PARTS> split_pair(float first, float second) {
    Packet<unsigned, PARTS> words;
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
        const bool cuts = PARTS == 3 && part == 0;
        const unsigned word = cuts ? upper_halves(first, second) : pack_bfloats(first, second);
        words.at[part] = word;
        first -= __uint_as_float(word << 16);
        second -= __uint_as_float(word & 0xffff0000u);
    }
    return words;
}

template <class T> __device__ inline T infinity() { return T(__uint_as_float(0x7f800000u)); }
template <class T> __device__ inline T lowest() { return T(sizeof(T) == 4 ? -3.4e38 : -1.7e308); }
template <class T> __device__ inline T not_a_number() { return T(__uint_as_float(0x7fc00000u)); }

template <class T> __device__ inline T smaller(T a, T b) { return b < a ? b : a; }
template <class T> __device__ inline T larger(T a, T b) { return b > a ? b : a; }
__device__ inline float larger(float a, float b) { return fmaxf(a, b); }

// Two instructions, with a relative error of about |x|·2⁻²³: 4e-6 at x = -30.
__device__ inline float exponential(float x) { return __expf(x); }
__device__ inline double exponential(double x) { return exp(x); }

// Two units in the last place, for 2⁻¹²⁶ ≤ x ≤ 2¹²⁶, without division's slow branch.
__device__ inline float reciprocal(float x) { return __fdividef(1.0f, x); }
__device__ inline double reciprocal(double x) { return 1.0 / x; }

// Kahan's sum: a long run of like terms does not drift, and no float64 unit is needed.
template <class T>
struct RunningSum {
    T total = 0, excess = 0;

    __device__ void add(T term) {
        const T step = term - excess, next = total + step;
        excess = (next - total) - step;
        total = next;
    }
};

// Stores a partial sum, or adds it to the earlier one. No other thread touches `sum`, so the atomic
// does not make the order uncertain; it is here because, unlike a load, it does not wait.
template <class T>
__device__ inline void deposit(T* sum, T term, bool adds) {
    if (adds) atomicAdd(sum, term);
    else *sum = term;
}

// The power of two that brings `largest` into [2¹³, 2¹⁴), near the top of float16's range.
// It stays within 2^±60, so that the product of two scales is still a float.
__device__ inline float half_scale(float largest) {
    const int exponent = (int)(__float_as_uint(largest) >> 23 & 255) - 127;
    return __uint_as_float((unsigned)(127 + larger(-60, smaller(60, 13 - exponent))) << 23);
}
