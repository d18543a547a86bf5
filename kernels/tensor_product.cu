// Either product of a float32 chunk, for up to 128 classes, on tensor cores (sm_80). X is split
// into high and low parts as it leaves shared memory, so it is read once and never copied.
//
// X has rows `stride` apart, and B is inner×K and contiguous.
//   scores    out = X B,    outer×K: X is outer×inner, and B is Wᵀ;
//   ADJOINT   out[s] = BᵀX, K×outer, over the s-th `slice` of rows: X is inner×outer, B the slopes.
// A block takes 256 of the outer index and, with s = blockIdx.y, streams a slice of the inner one
// 16 at a time through a ring of STAGES rooms. A warp owns 32 of the 256, and all K classes.
// The layout of shared memory is mirrored in plan/tensor_product.py.
#include "fragments.cuh"

// Starts to copy a ROWS×COLUMNS tile, of which only rows×columns exists. The rest becomes zero.
template <int ROWS, int COLUMNS, int PITCH, int BYTES>
__device__ inline void copy_tile(float* to, const float* from, Size stride, int rows, int columns) {
    constexpr int PACKET = BYTES / 4, ACROSS = COLUMNS / PACKET;
constexpr int DOWN = 256 / ACROSS;  // rows copied at once; a thread keeps to one column
    const int row = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS * PACKET;
    if (row >= DOWN) return;
    to += row * PITCH + column;
    from += row * stride + column;
#pragma unroll
    for (int r = 0; r < ROWS; r += DOWN, from += DOWN * stride) {
        if (r + DOWN > ROWS && r + row >= ROWS) break;
        if (r + row < rows && column < columns) copy_async<BYTES>(to + r * PITCH, from);
        else *(Packet<float, PACKET>*)(to + r * PITCH) = {};
    }
}

template <bool ADJOINT, int K, int COPY_BYTES, int STAGES>
__global__ void __launch_bounds__(256, 1)
tensor_product(const float* X, Size stride, Size outer, Size inner, Size slice, const float* B,
               float* out) {
    constexpr int CT = (K + 7) / 8;
    // The pitches keep the rows of a fragment in different banks.
    constexpr int X_PITCH = ADJOINT ? 264 : 24, X_ROOM = (ADJOINT ? 16 : 256) * X_PITCH;
    constexpr int B_PITCH = 8 * CT + 4, ROOM = X_ROOM + 16 * B_PITCH;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    const Size first = blockIdx.x * 256LL, start = blockIdx.y * slice;
    const int width = (int)smaller<Size>(256, outer - first);
    const int length = (int)smaller(slice, inner - start);
    float* rooms = (float*)shared_memory();

    const auto fetch = [&](int done, int stage) {
        if (done < length) {
            float* room = rooms + stage * ROOM;
            const Size at = start + done;
            const float* tile = ADJOINT ? X + at * stride + first : X + first * stride + at;
            const int left = length - done;
            if constexpr (ADJOINT)
                copy_tile<16, 256, X_PITCH, COPY_BYTES>(room, tile, stride, left, width);
            else
                copy_tile<256, 16, X_PITCH, COPY_BYTES>(room, tile, stride, width, left);
            copy_tile<16, 8 * CT, B_PITCH, 4>(room + X_ROOM, B + at * K, K, left, K);
        }
        commit_copies();
    };
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; ++stage) fetch(16 * stage, stage);

    float sums[2][CT][4] = {};
    for (int done = 0, stage = 0; done < length; done += 16, stage = (stage + 1) % STAGES) {
        // This step's tiles have landed, and no warp still reads the room that is refilled.
        await_copies<STAGES - 2>();
        __syncthreads();
        fetch(done + 16 * (STAGES - 1), (stage ? stage : STAGES) - 1);

        const float* room = rooms + stage * ROOM;
        constexpr int NEXT = ADJOINT ? 1 : X_PITCH;  // along the outer index
        Fragment<float> x[2];
#pragma unroll
        for (int m = 0; m < 2; ++m)
            x[m].load<ADJOINT>(room + (32 * warp + 16 * m) * NEXT, X_PITCH, lane);
#pragma unroll
        for (int c = 0; c < CT; ++c) {
            const float* b = room + X_ROOM + 2 * t * B_PITCH + 8 * c + g;
            const Words words = x[0].pack(b[0], b[B_PITCH], b[8 * B_PITCH], b[9 * B_PITCH]);
#pragma unroll
            for (int m = 0; m < 2; ++m) {
                // mma truncates its sums, which would bias a long one. Plain additions round.
                float step[4] = {};
                x[m].multiply(step, words);
#pragma unroll
                for (int e = 0; e < 4; ++e) sums[m][c][e] += step[e];
            }
        }
    }

    out += ADJOINT ? blockIdx.y * outer * K + first : first * K;
#pragma unroll
    for (int c = 0; c < CT; ++c)
#pragma unroll
        for (int m = 0; m < 2; ++m)
#pragma unroll
            for (int e = 0; e < 4; ++e) {
                const int i = 32 * warp + 16 * m + g + e / 2 * 8, k = 8 * c + 2 * t + e % 2;
                if (i < width && k < K) out[ADJOINT ? k * outer + i : i * K + k] = sums[m][c][e];
            }
}
