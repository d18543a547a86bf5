// XWᵀ + b and the loss in one kernel, for up to 256 classes on tensor cores. No score reaches
// memory: only the slopes do, or only each row's choice. tiles.cuh has the operands.
//
// A warp owns whole rows. In its accumulators a row lies across the four lanes of a quad, two
// classes at a time, and the loss is evaluated there. Each warp sums its slopes in shared memory,
// and each block leaves its part of db and of the loss.
#include "losses.cuh"
#include "register_row.cuh"
#include "tiles.cuh"

template <class Loss, class Out, int PARTS, class Product>
__global__ void __launch_bounds__(256, 1)
tensor_slopes(const typename Product::Stored* X, Size stride, Size n, Size d,
              const typename Product::Short* W, Size spacing, Size K, const float* bias,
              Targets<float> targets, RowOutputs<float, Out> outputs) {
    constexpr int MT = Product::MT, CT = Product::CT;
    constexpr bool CHOOSES = same_type<Out, Size>;
    const int classes = (int)K, warps = blockDim.x / 32, span = warps * Product::OUTER;
    const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const auto row_of = [&](int tile, int r) {
        return (Size)tile * span + warp * Product::OUTER + 8 * r + g;
    };

    double* totals = (double*)shared_memory();  // by warp
    float* bias_sums = (float*)(shared_memory() + BLOCK_TEAM_BYTES);  // warp by class
    float* own_sums = bias_sums + warp * 8 * CT + 2 * t;
    if (g == 0)
        for (int c = 0; c < CT; ++c) own_sums[8 * c] = own_sums[8 * c + 1] = 0;
    double total = 0;

    const auto describe = [&](int tile) -> Tile<typename Product::Stored, typename Product::Short> {
        const Size first = (Size)tile * span;
        return {X + first * stride, W, (int)(n - first), (int)d, classes};
    };
    // Each lane of a quad loads the label of one of its rows, a whole product ahead of its use.
    Label<float> label(targets, 0);
    const auto begin = [&](int tile, typename Product::Sums& sums) {
        const Size i = smaller(row_of(tile, t % (2 * MT)), n - 1);
        label = Label<float>(targets, i);
        if (targets.table) prefetch_row(targets.table + i * K, classes, 0, 1);
#pragma unroll
        for (int j = 0; j < 2 * CT; ++j) {
            const int k = j / 2 * 8 + 2 * t + j % 2;
            const float start = bias && k < classes ? bias[k] : 0.0f;
#pragma unroll
            for (int r = 0; r < 2 * MT; ++r) sums[r / 2][j / 2][r % 2 * 2 + j % 2] = start;
        }
    };
    const auto end = [&](int tile, typename Product::Sums& sums) {
        // One copy of the loss's code serves all rows: after each, the rest move up.
#pragma unroll 1
        for (int r = 0; r < 2 * MT; ++r) {
            RegisterRow<float, WarpTeam<4>, 2 * CT, 2, CHOOSES> row(t, classes);
#pragma unroll
            for (int j = 0; j < 2 * CT; ++j) {
                const auto score = [&](int of) -> float& {
                    return sums[of / 2][j / 2][of % 2 * 2 + j % 2];
                };
                row.slots[j] = score(0);
#pragma unroll
                for (int of = 1; of < 2 * MT; ++of) score(of - 1) = score(of);
            }
            // A row past the end has the bias for its scores, the last row's targets and weight 0.
            const Size i = row_of(tile, r);
            Label<float> own = label.of_lane(t ^ r);
            if (i >= n) own.weight = 0;
            const auto example = example_of<Loss>(targets, smaller(i, n - 1), own, classes, 2 * t);
            const float value = weighted_loss<Loss>(row, example);
            if (t == 0) total += value;
            if constexpr (CHOOSES) {
                if (t == 0 && i < n) outputs.out[i] = choice_of(row, example, value);
            } else {
                Out* out = outputs.out + i * (larger(PARTS, 1) * outputs.spacing) + 2 * t;
                const Dither dither = dither_for(targets, outputs.first_row + i);
#pragma unroll
                for (int c = 0; c < CT; ++c) {
                    float* pair = row.slots + 2 * c;
                    if (i < n)
                        store_slopes<PARTS, 2>(out + 8 * c, (int)outputs.spacing, pair, dither);
                    // Lanes of even g sum the pair's first class, and the others its second.
                    const float given = __shfl_xor_sync(WHOLE_WARP, g % 2 ? pair[0] : pair[1], 4);
                    const float kept = g % 2 ? pair[1] : pair[0];
                    const float sum = team_sum(WarpTeam<4, 8>(), kept + given);
                    if (g < 2) own_sums[8 * c + g] += sum;
                }
            }
        }
    };
    __syncwarp();
    const Product product = {(char*)(bias_sums + warps * 8 * CT), stride, spacing};
    product.run((int)((n - 1) / span) + 1, (int)d, describe, begin, end);

    total = team_sum(WarpTeam<32>(), total);
    if (threadIdx.x % 32 == 0) totals[warp] = total;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int w = 1; w < warps; ++w) total += totals[w];
        outputs.totals[blockIdx.x] = total;
    }
    if constexpr (!CHOOSES)
        for (int k = threadIdx.x; k < classes; k += blockDim.x) {
            float sum = 0;
            for (int w = 0; w < warps; ++w) sum += bias_sums[w * 8 * CT + k];
            outputs.bias_sums[blockIdx.x * K + k] = sum;
        }
}
