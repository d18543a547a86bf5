// Contiguous values from global to shared memory, in 16-byte copies whatever their alignment.
//
// The span lands at the same offset within 16 bytes as it has in global memory, so only its ragged
// ends move value by value. Its room must be 16-byte aligned, and 16 bytes longer than the span.
#pragma once
#include "numbers.cuh"

template <class T>
__device__ inline T* span_start(char* room, const T* source) {
    return (T*)(room + ((unsigned)(Size)source & 15));
}

template <class T>
__device__ inline void copy_value_async(T* to, const T* from) {
    if constexpr (sizeof(T) < 4) *to = *from;  // below the least that cp.async moves
    else copy_async<sizeof(T)>(to, from);
}

// Called by `threads` threads, at least 8, numbered by `thread`. Returns where the span will be.
template <class T>
__device__ inline T* copy_span(char* room, const T* source, int count, int thread, int threads) {
    constexpr int PACKET = 16 / sizeof(T);
    T* span = span_start(room, source);
    const int head = smaller(count, (int)((0u - (unsigned)(Size)source) % 16 / sizeof(T)));
    const int tail = head + (count - head) / PACKET * PACKET;
#pragma unroll 4
    for (int i = head + thread * PACKET; i < tail; i += threads * PACKET)
        copy_async<16>(span + i, source + i);
    if (thread < head) copy_value_async(span + thread, source + thread);
    if (tail + thread < count) copy_value_async(span + tail + thread, source + tail + thread);
    return span;
}

// Packets [0, COUNT) of BYTES each, shared among THREADS threads, with every offset an immediate.
template <int BYTES, int COUNT, int THREADS>
__device__ inline void copy_packets(void* to, const void* from, int thread) {
    char* own_to = (char*)to + thread * BYTES;
    const char* own_from = (const char*)from + thread * BYTES;
#pragma unroll
    for (int i = 0; i < COUNT; i += THREADS)
        if (i + THREADS <= COUNT || i + thread < COUNT)
            copy_async<BYTES>(own_to + i * BYTES, own_from + i * BYTES);
}

// As `copy_span`, for a length known when compiling.
template <int COUNT, int THREADS, class T>
__device__ inline void copy_whole_span(char* room, const T* source, int thread) {
    if (COUNT * sizeof(T) % 16 == 0 && (Size)source % 16 == 0)
        copy_packets<16, COUNT * sizeof(T) / 16, THREADS>(room, source, thread);
    else
        copy_span(room, source, COUNT, thread, THREADS);
}
