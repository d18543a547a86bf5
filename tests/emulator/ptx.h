// The plain C++ twin of each wrapper in kernels/ptx.cuh. Those of mma are in tensor_cores.h.
#pragma once

UNGUARDED inline char* shared_memory() { return emulator::shared; }

template <int BYTES>
inline void copy_async(void* to, const void* from) { emulator::start_copy(to, from, BYTES); }
template <int BYTES>
inline void copy_async_or_zeros(void* to, const void* from, bool exists) {
    emulator::start_copy(to, exists ? from : nullptr, BYTES);
}
inline void commit_copies() { emulator::commit_copies(); }
template <int PENDING>
inline void await_copies() { emulator::await_copies(PENDING); }
inline void prefetch(const void* global) { emulator::touch(global, 1, 1, false); }

inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_half(float x) { return __builtin_bit_cast(short, (_Float16)x); }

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

UNGUARDED inline void mma(bool halves, float (&c)[4], const unsigned (&a)[4], unsigned b0,
                          unsigned b1) {
    const emulator::Operands own = {{a[0], a[1], a[2], a[3]}, {b0, b1}, {c[0], c[1], c[2], c[3]}};
    emulator::multiply_blocks(own, halves, c);
}

inline void mma_bfloat(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    mma(false, c, a, b0, b1);
}

inline void mma_half(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    mma(true, c, a, b0, b1);
}
