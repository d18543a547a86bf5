// Either product of a chunk on tensor cores, for any number of classes. tiles.cuh has the operands.
//
//   scores    out = XWᵀ, with rows `out_stride` apart and padded to 8 classes;
//   adjoint   out[s] = slopesᵀX, K×outer, over the s-th `slice` of rows.
// Tiles that differ only in their classes are neighbours, so that L2 serves them the same X.
#include "tiles.cuh"

template <class Product>
__global__ void __launch_bounds__(256, 1)
tensor_product(const typename Product::Stored* X, Size stride, Size outer, Size inner, Size slice,
               const typename Product::Short* B, Size spacing, Size K, float* out,
               Size out_stride) {
    constexpr bool ADJOINT = Product::IS_ADJOINT;
    constexpr int MT = Product::MT, CT = Product::CT;
    const int span = blockDim.x / 32 * Product::OUTER, slices = (int)((inner - 1) / slice) + 1;
    const int class_tiles = (int)(K - 1) / (8 * CT) + 1, outer_tiles = (int)(outer - 1) / span + 1;
    const auto first_class = [&](int tile) { return (Size)(tile % class_tiles) * (8 * CT); };
    const auto first_outer = [&](int tile) {
        return (Size)(tile / class_tiles % outer_tiles) * span;
    };
    const auto slice_of = [&](int tile) { return tile / class_tiles / outer_tiles; };

    const auto describe = [&](int tile) -> Tile<typename Product::Stored, typename Product::Short> {
        const Size k = first_class(tile), i = first_outer(tile), start = slice_of(tile) * slice;
        return {ADJOINT ? X + start * stride + i : X + i * stride,
                B + (ADJOINT ? start * Product::PARTS * spacing + k : k * Product::PARTS * spacing),
                (int)(outer - i), (int)smaller(slice, inner - start), (int)(K - k)};
    };
    const auto store = [&](int tile, typename Product::Sums& sums) {
        const int lane = threadIdx.x % 32;
        const Size k = first_class(tile) + lane % 4 * 2;
        const Size i = first_outer(tile) + threadIdx.x / 32 * Product::OUTER + lane / 4;
        const int classes = (int)(K - k), width = (int)(outer - i);
        float* to = ADJOINT ? out + (slice_of(tile) * K + k) * outer + i : out + i * out_stride + k;
#pragma unroll
        for (int c = 0; c < CT; ++c, to += ADJOINT ? 8 * outer : 8)
#pragma unroll
            for (int r = 0; r < 2 * MT; ++r) {
                const float* pair = sums[r / 2][c] + r % 2 * 2;
                const bool exists = 8 * r < width && 8 * c < classes;
                if constexpr (ADJOINT) {
                    if (exists) to[8 * r] = pair[0];
                    if (8 * r < width && 8 * c + 1 < classes) (to + outer)[8 * r] = pair[1];
                } else if (exists) {
                    *(Packet<float, 2>*)(to + 8 * r * out_stride) = {{pair[0], pair[1]}};
                }
            }
    };
    const Product product = {shared_memory(), stride, spacing};
    const auto nothing = [](int, typename Product::Sums&) {};
    product.run(class_tiles * outer_tiles * slices, (int)slice, describe, nothing, store);
}
