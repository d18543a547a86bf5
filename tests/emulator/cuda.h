// As much of CUDA C++ as the kernels use. No standard header is included, since NVRTC has none.
#pragma once
#include "runtime.h"

#define __global__
#define __device__
#define __launch_bounds__(...)

// For the emulator's own accesses, which the guards must not see.
#define UNGUARDED __attribute__((no_sanitize("thread")))

template <class To, class From>
UNGUARDED inline To from_bytes(const From& from) {
    To to;
    __builtin_memcpy(&to, &from, sizeof(To));
    return to;
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
    const unsigned long bytes = (unsigned long)high << 32 | low;
    unsigned word = 0;
    for (int i = 0; i < 4; ++i) word |= (bytes >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
    return word;
}

inline float fabs(float x) { return __builtin_fabsf(x); }
inline double fabs(double x) { return __builtin_fabs(x); }
inline float fmaxf(float a, float b) { return a != a || b > a ? b : a; }
inline float fma(float a, float b, float c) { return float(double(a) * b + c); }
inline double fma(double a, double b, double c) { return a * b + c; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __expf(float x) { return __builtin_exp2f(x * 1.44269504f); }  // as the card rounds it
inline double exp(double x) { return __builtin_exp(x); }
inline float log(float x) { return __builtin_logf(x); }
inline double log(double x) { return __builtin_log(x); }
inline float log1p(float x) { return __builtin_log1pf(x); }
inline double log1p(double x) { return __builtin_log1p(x); }

template <class T> inline T __ldg(const T* global) { return *global; }
template <class T> inline void atomicAdd(T* sum, T term) { *sum += term; }
inline void atomicMax(unsigned* top, unsigned value) { *top = value > *top ? value : *top; }

inline void __syncthreads() { emulator::barrier(); }
inline void __syncwarp() { emulator::meet(emulator::SYNC_WARP, nullptr, 0); }

template <class T>
UNGUARDED inline T __shfl_xor_sync(unsigned mask, T value, int distance) {
    if (mask != 0xffffffffu) emulator::fail("only whole warps may shuffle");
    const emulator::Post* values = emulator::meet(emulator::SHUFFLE, &value, sizeof value);
    return from_bytes<T>(values[threadIdx.x % 32 ^ distance]);
}

UNGUARDED inline unsigned __ballot_sync(unsigned mask, int vote) {
    if (mask != 0xffffffffu) emulator::fail("only whole warps may vote");
    const emulator::Post* votes = emulator::meet(emulator::VOTE, &vote, sizeof vote);
    unsigned ballot = 0;
    for (int lane = 0; lane < 32; ++lane)
        ballot |= (unsigned)!!from_bytes<int>(votes[lane]) << lane;
    return ballot;
}

inline bool __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote); }

#include "ptx.h"

namespace emulator {

// A kernel's signature, so that the launcher can check what CuPy does not.
struct Parameter {
    long kind;  // 'p'ointer, 'i'nteger, 'f'loat or 's'truct
    long size;  // of the value, or of what it points to
};

template <class T> constexpr Parameter parameter = {'s', sizeof(T)};
template <class T> constexpr Parameter parameter<T*> = {'p', sizeof(T)};
template <> constexpr Parameter parameter<long long> = {'i', 8};
template <> constexpr Parameter parameter<double> = {'f', 8};

template <class... Parameters>
long describe(void (*)(Parameters...), Parameter* out) {
    ((*out++ = parameter<Parameters>), ...);
    return sizeof...(Parameters);
}

template <class... Parameters>
UNGUARDED void call(void (*kernel)(Parameters...), void** arguments) {
    struct InOrder {
        // Braces evaluate from left to right; a plain call need not.
        UNGUARDED InOrder(void (*kernel)(Parameters...), Parameters... all) { kernel(all...); }
    };
    InOrder{kernel, *(Parameters*)*arguments++...};
}

}  // namespace emulator

#define EXPORT_KERNEL(...)                                                                        \
    extern "C" UNGUARDED void entry(void** arguments) { emulator::call(__VA_ARGS__, arguments); } \
    extern "C" long signature(emulator::Parameter* out) { return describe(__VA_ARGS__, out); }
