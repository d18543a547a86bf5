// A float32 matrix as a sum of 16-bit parts, the largest first, for tensor cores.
//
// A is rows×columns. out is padded_rows × parts × padded_columns, padded with zeros to multiples of
// 8. A lone part is dithered. float16's range is narrow, so its values are first scaled by a power
// of two, which comes from `largest_magnitude` and is undone by `unscale`. A thread takes 8
// adjacent columns.
#include "teams.cuh"

// Columns [column, column + 8) of a row, with zeros past its end.
__device__ inline Packet<float, 8> load_eight(const float* row, Size step, Size column,
                                              Size columns) {
    if (step == 1 && column + 8 <= columns && (Size)(row + column) % 16 == 0)
        return *(const Packet<float, 8>*)(row + column);
    Packet<float, 8> packet;
#pragma unroll
    for (int c = 0; c < 8; ++c) packet.at[c] = column + c < columns ? row[(column + c) * step] : 0;
    return packet;
}

// *largest, which starts at 0, becomes the largest finite magnitude in A.
template <int THREADS>
__global__ void __launch_bounds__(THREADS)
largest_magnitude(const float* __restrict__ A, Size stride, Size step, Size rows, Size columns,
                  float* largest) {
    const Size packets = (columns + 7) / 8, leap = (Size)gridDim.x * THREADS;
    float top = 0;
    for (Size i = (Size)blockIdx.x * THREADS + threadIdx.x; i < rows * packets; i += leap) {
        const auto packet = load_eight(A + i / packets * stride, step, i % packets * 8, columns);
#pragma unroll
        for (int c = 0; c < 8; ++c) {
            const float size = fabs(packet.at[c]);
            top = size < infinity<float>() ? larger(top, size) : top;
        }
    }
    // Non-negative floats order as their bits do, and a maximum does not depend on the order.
    top = team_max(BlockTeam<THREADS>(), top);
    if (threadIdx.x == 0) atomicMax((unsigned*)largest, __float_as_uint(top));
}

template <class Short>
__global__ void __launch_bounds__(256)
split_values(const float* __restrict__ A, Size stride, Size step, Size rows, Size columns,
             Size padded_rows, Size parts, Size first_row, const float* largest, float* unscale,
             Short* __restrict__ out) {
    const Size packets = (columns + 7) / 8, i = blockIdx.x * 256LL + threadIdx.x;
    const Size row = i / packets, column = i % packets * 8;
    const float scale = largest ? half_scale(*largest) : 1.0f;
    if (largest && i == 0) *unscale = 1 / scale;
    if (row >= padded_rows) return;

    Packet<float, 8> rest = load_eight(A + row * stride, step, column, row < rows ? columns : 0);
#pragma unroll
    for (int c = 0; c < 8; ++c) {
        const float x = rest.at[c] * scale;
        rest.at[c] = parts == 1 && x == x ? dithered<Short>(x, dither_of(first_row + row)) : x;
    }
    for (int part = 0; part < parts; ++part) {
        Packet<Short, 8> packet;
#pragma unroll
        for (int c = 0; c < 8; ++c) {
            packet.at[c] = narrow<Short>(rest.at[c]);
            rest.at[c] -= widen(packet.at[c]);
        }
        *(Packet<Short, 8>*)(out + (row * parts + part) * packets * 8 + column) = packet;
    }
}
