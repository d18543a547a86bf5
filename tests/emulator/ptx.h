// The plain C++ twin of each wrapper in kernels/ptx.cuh. The fragment layouts are written from the
// PTX manual's rules, as formulas from a matrix position to the lane and register that hold it.
#pragma once

UNGUARDED inline char* shared_memory() { return emulator::shared; }

template <int BYTES>
inline void copy_async(void* to, const void* from) { emulator::start_copy(to, from, BYTES); }
inline void commit_copies() { emulator::commit_copies(); }
template <int PENDING>
inline void await_copies() { emulator::await_copies(PENDING); }
inline void prefetch(const void* global) { emulator::touch(global, 1, 1, false); }

inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_half(float x) { return __builtin_bit_cast(short, (_Float16)x); }

inline void split_tf32(float x, unsigned& high, unsigned& low) {
    high = (__float_as_uint(x) + 0x1000) & 0xffffe000u;
    low = __float_as_uint(x - __uint_as_float(high));
}

inline unsigned pack_bfloats(float first, float second) {
    const auto rounded = [](float x) {
        const unsigned bits = __float_as_uint(x), kept = bits >> 16, dropped = bits & 0xffff;
        return x != x ? 0x7fffu : kept + (dropped > 0x8000 || (dropped == 0x8000 && kept % 2));
    };
    return rounded(first) | rounded(second) << 16;
}

template <bool TRANSPOSED>
UNGUARDED inline void load_matrices(unsigned (&words)[4], const void* row) {
    struct Row { unsigned short at[8]; };
    emulator::touch(row, 16, 16, false);
    const emulator::Post* rows = emulator::meet(emulator::LOAD_MATRICES, row, 16);
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    for (int m = 0; m < 4; ++m) {
        words[m] = 0;
        for (int half = 0; half < 2; ++half) {
            const int r = TRANSPOSED ? 2 * t + half : g, c = TRANSPOSED ? g : 2 * t + half;
            words[m] |= (unsigned)from_bytes<Row>(rows[8 * m + r]).at[c] << 16 * half;
        }
    }
}

namespace emulator {

// PER_WORD values of the inner index k share a register: 2 for bfloat16, 1 for TF32.
template <int PER_WORD>
UNGUARDED inline double value_in(unsigned word, int k) {
    return __builtin_bit_cast(float, PER_WORD == 1 ? word & 0xffffe000u : word >> k % 2 * 16 << 16);
}

template <int PER_WORD>
UNGUARDED inline void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    struct Offer { unsigned a[4], b[2]; };
    const Offer mine = {{a[0], a[1], a[2], a[3]}, {b0, b1}};
    const Post* posts = meet(MMA, &mine, sizeof mine);
    for (int i = 0; i < 4; ++i) {
        const int row = threadIdx.x % 32 / 4 + i / 2 * 8, column = threadIdx.x % 4 * 2 + i % 2;
        double sum = c[i];
        for (int k = 0; k < 8 * PER_WORD; ++k) {
            const int t = k / PER_WORD % 4, upper = k / PER_WORD / 4;
            const unsigned left = ((const Offer*)&posts[row % 8 * 4 + t])->a[row / 8 + 2 * upper];
            const unsigned right = ((const Offer*)&posts[column * 4 + t])->b[upper];
            sum += value_in<PER_WORD>(left, k) * value_in<PER_WORD>(right, k);
        }
        // Tensor cores truncate where an FMA would round.
        c[i] = (float)sum;
        if (__builtin_fabs(c[i]) > __builtin_fabs(sum)) c[i] = __builtin_nextafterf(c[i], 0);
    }
}

}  // namespace emulator

inline void mma_bfloat(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    emulator::mma<2>(c, a, b0, b1);
}

inline void mma_tf32(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    emulator::mma<1>(c, a, b0, b1);
}
