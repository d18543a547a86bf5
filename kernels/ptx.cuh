// Every PTX instruction that the kernels use, each behind one wrapper.
// The emulator supplies a plain C++ twin of each, in tests/emulator/ptx.h.
#pragma once
#ifdef __CUDACC__

__device__ inline char* shared_memory() {
    extern __shared__ __align__(128) char bytes[];
    return bytes;
}

__device__ inline unsigned shared_address(const void* pointer) {
    return (unsigned)__cvta_generic_to_shared(pointer);
}

// Global to shared, both aligned to BYTES. Before sm_80 the copy is an ordinary one.
template <int BYTES>
__device__ inline void copy_async(void* to, const void* from) {
    static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16, "cp.async moves 4, 8 or 16 bytes");
#if __CUDA_ARCH__ >= 800
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;"
                     :: "r"(shared_address(to)), "l"(from) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
                     :: "r"(shared_address(to)), "l"(from), "n"(BYTES) : "memory");
#else
    if constexpr (BYTES == 16) *(int4*)to = __ldg((const int4*)from);
    if constexpr (BYTES == 8) *(int2*)to = __ldg((const int2*)from);
    if constexpr (BYTES == 4) *(int*)to = __ldg((const int*)from);
#endif
}

// Closes this thread's current group of copies, which may be empty.
__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's PENDING newest groups. Other threads need a barrier as well.
template <int PENDING>
__device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
#endif
}

__device__ inline void prefetch(const void* global) {
    asm volatile("prefetch.global.L2 [%0];" :: "l"(global));
}

__device__ inline float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// The rest need sm_80. Below, g = lane / 4 and t = lane % 4.

// As `copy_async`, or if the source does not exist, zeros.
template <int BYTES>
__device__ inline void copy_async_or_zeros(void* to, const void* from, bool exists) {
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                     :: "r"(shared_address(to)), "l"(from), "r"(exists ? 16 : 0) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                     :: "r"(shared_address(to)), "l"(from), "n"(BYTES), "r"(exists ? BYTES : 0)
                     : "memory");
}

// Two bfloat16 in a word, `first` in its low half.
__device__ inline unsigned pack_bfloats(float first, float second) {
    unsigned word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
    return word;
}

// Four 8×8 matrices of 16-bit values: lane l points to row l % 8 of matrix l / 8. words[m] gets
// entries (g, 2t) and (g, 2t + 1) of matrix m, or of its transpose.
template <bool TRANSPOSED>
__device__ inline void load_matrices(unsigned (&words)[4], const void* row) {
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(shared_address(row)) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(shared_address(row)) : "memory");
}

// C (16×8) += A (16×16) B (16×8). c is (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1). Words
// hold pairs along the inner index, starting at: a (g, 2t), (g + 8, 2t), (g, 2t + 8),
// (g + 8, 2t + 8); b (2t, g), (2t + 8, g).
__device__ inline void mma_bfloat(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// The same in float16.
__device__ inline void mma_half(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#endif
