// A matrix as 16-bit parts for cuBLAS's tensor cores: high = round(x), low = round(x - high).
//
// A is rows×columns. out is padded_rows × parts × padded_columns, padded with zeros to multiples of
// 8; part p is the low one if bit p of `lows` is set. A lone part is dithered. float16's range is
// narrow, so its values are first scaled by a power of two, which comes from `largest_magnitude`
// and is undone by `unscale`. A thread takes 8 adjacent columns.
#include "teams.cuh"

// Columns [column, column + 8) of a row, with zeros past its end.
template <class Stored>
__device__ inline Packet<Stored, 8> load_eight(const Stored* row, Size column, Size columns) {
    if (column + 8 <= columns && (Size)(row + column) % 16 == 0)
        return *(const Packet<Stored, 8>*)(row + column);
    Packet<Stored, 8> packet;
#pragma unroll
    for (int c = 0; c < 8; ++c) packet.at[c] = column + c < columns ? row[column + c] : Stored{};
    return packet;
}

// *largest, which starts at 0, becomes the largest finite magnitude in A.
template <class Stored>
__global__ void __launch_bounds__(256)
largest_magnitude(const Stored* __restrict__ A, Size stride, Size rows, Size columns,
                  float* largest) {
    const Size packets = (columns + 7) / 8;
    float top = 0;
    for (Size i = blockIdx.x * 256LL + threadIdx.x; i < rows * packets; i += gridDim.x * 256LL) {
        const auto packet = load_eight(A + i / packets * stride, i % packets * 8, columns);
#pragma unroll
        for (int c = 0; c < 8; ++c) {
            const float size = fabs(widen(packet.at[c]));
            top = size < infinity<float>() ? larger(top, size) : top;
        }
    }
    // Non-negative floats order as their bits do, and a maximum does not depend on the order.
    top = team_max(BlockTeam<256>(), top);
    if (threadIdx.x == 0) atomicMax((unsigned*)largest, __float_as_uint(top));
}

template <class Stored, class Short>
__global__ void __launch_bounds__(256)
split_values(const Stored* __restrict__ A, Size stride, Size rows, Size columns, Size padded_rows,
             Size parts, Size lows, const float* largest, float* unscale, Short* __restrict__ out) {
    const Size packets = (columns + 7) / 8, i = blockIdx.x * 256LL + threadIdx.x;
    const Size row = i / packets, column = i % packets * 8;
    const float scale = largest ? half_scale(*largest) : 1.0f;
    if (largest && i == 0) *unscale = 1 / scale;
    if (row >= padded_rows) return;

    const Packet<Stored, 8> packet = load_eight(A + row * stride, column, row < rows ? columns : 0);
    Packet<Short, 8> high, low;
#pragma unroll
    for (int c = 0; c < 8; ++c) {
        const float x = widen(packet.at[c]) * scale;
        high.at[c] = parts == 1 ? dither<Short>(x, row, column + c) : narrow<Short>(x);
        low.at[c] = narrow<Short>(x - widen(high.at[c]));
    }
    for (int part = 0; part < parts; ++part) {
        auto* place = (Packet<Short, 8>*)(out + (row * parts + part) * packets * 8 + column);
        if (lows >> part & 1) *place = low;
        else *place = high;
    }
}
