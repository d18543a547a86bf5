// How tensor cores multiply and add, as measured by Khattak and Mikaitis (arXiv 2512.07004).
//
// Products are exact. A group of them and the sum so far are aligned to the largest exponent among
// them, and each is cut towards zero, `kept_bits` places below it. Their total is cut to a float,
// again towards zero. An H100 keeps 25 bits and takes 16 products a group; an A100 24 and 8.
#pragma once
#include <cmath>

#include "runtime.h"

namespace emulator {

constexpr int DEPTH = 16, COLUMNS = 8;

struct TensorCore {
    int kept_bits;

    // 2 to the power of x's exponent; 0 for 0, and infinite unless x is finite.
    static double binade(float x) {
        return __builtin_bit_cast(float, __builtin_bit_cast(unsigned, x) & 0x7f800000u);
    }

    // sums += a·b, for each column of b.
    void add(const float* a, const float (*b)[COLUMNS], float* sums) const {
        const int group = kept_bits >= 25 ? 16 : 8;
        for (int first = 0; first < DEPTH; first += group) {
            double scale[COLUMNS], cut[COLUMNS], exact[COLUMNS];
            for (int j = 0; j < COLUMNS; ++j) scale[j] = binade(sums[j]) + 0x1p-900;
            for (int k = first; k < first + group; ++k)
                for (int j = 0; j < COLUMNS; ++j) {
                    const double size = binade(a[k]) * binade(b[k][j]);
                    scale[j] = size > scale[j] ? size : scale[j];
                }
            for (int j = 0; j < COLUMNS; ++j) {
                scale[j] = (1 << kept_bits) / scale[j];
                exact[j] = sums[j];
                cut[j] = __builtin_trunc(sums[j] * scale[j]);
            }
            for (int k = first; k < first + group; ++k)
                for (int j = 0; j < COLUMNS; ++j) {
                    exact[j] += (double)a[k] * b[k][j];
                    cut[j] += __builtin_trunc((double)a[k] * b[k][j] * scale[j]);
                }
            for (int j = 0; j < COLUMNS; ++j) {
                const double total = std::isfinite(exact[j]) ? cut[j] / scale[j] : exact[j];
                const auto bits = __builtin_bit_cast(unsigned long, total);
                sums[j] = __builtin_bit_cast(double, bits >> 29 << 29);  // 52 - 23 places
            }
        }
    }

    // The layouts are written from the PTX manual's rules, as formulas from a place in a matrix to
    // the lane and the register that hold it.
    void mma(const Operands* lanes, bool halves, float (*results)[4]) const {
        const auto value = [&](unsigned word, int k) {
            const unsigned short bits = word >> k % 2 * 16;
            return halves ? (float)__builtin_bit_cast(_Float16, bits)
                          : __builtin_bit_cast(float, (unsigned)bits << 16);
        };
        float b[DEPTH][COLUMNS];
        for (int k = 0; k < DEPTH; ++k)
            for (int j = 0; j < COLUMNS; ++j) b[k][j] = value(lanes[4 * j + k / 2 % 4].b[k / 8], k);
        for (int i = 0; i < 16; ++i) {
            const int quad = i % 8 * 4, lower = i / 8;
            float a[DEPTH], sums[COLUMNS];
            for (int k = 0; k < DEPTH; ++k)
                a[k] = value(lanes[quad + k / 2 % 4].a[lower + k / 8 * 2], k);
            for (int j = 0; j < COLUMNS; ++j) sums[j] = lanes[quad + j / 2].c[2 * lower + j % 2];
            add(a, b, sums);
            for (int j = 0; j < COLUMNS; ++j) results[quad + j / 2][2 * lower + j % 2] = sums[j];
        }
    }
};

static_assert(sizeof(Operands) == sizeof(Post), "a warp's posts are read as its operands");

}  // namespace emulator
