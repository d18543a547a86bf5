// Loss, dW and db for up to 128 classes on tensor cores (sm_80), reading X once.
//
// X is n×D with rows `stride` apart, W is K×D. A block of 8 warps streams tiles of 16 rows through
// a ring of STAGES rooms. Its warps form a grid, FEATURE_WARPS by 8 / FEATURE_WARPS, and each owns
// FT×CT blocks of 16 features by 8 classes: of dWᵀ as mma accumulators, and of W in its parts,
// of which all but the first stay in shared memory if PARKED. For each tile
//   1. every warp scores its features, and leaves the partial scores in shared memory;
//   2. 16 lanes a row add those up, evaluate the loss and leave the slopes there;
//   3. every warp adds Xᵀ·slopes to its blocks of dWᵀ.
// A block owns one row of `gradients` (K·D + K: dW, then db) and of `values`, which `finish_pass`
// sums. The layout of shared memory is mirrored in plan/tensor_one_read.py.
#include "fragments.cuh"
#include "losses.cuh"
#include "passes.cuh"
#include "spans.cuh"

// W's parts have the type Short, and the slopes have PARTS parts in bfloat16.
template <class Loss, class Stored, class Weight, class Short, int PARTS, int K, int D,
          int FEATURE_WARPS, int FT, int CT, bool PARKED, int COPY_BYTES, int STAGES, int BLOCKS>
__global__ void __launch_bounds__(256, BLOCKS)
tensor_one_read(const Stored* X, Size stride, Size n, const Weight* W, Size class_stride,
                Size feature_stride, const float* b, Targets<float> targets, Size flush_every,
                float* gradients, double* values) {
    static_assert(STAGES >= 3, "the tiles in use, next in use and on their way need a room each");
    constexpr int CLASSES = 8 / FEATURE_WARPS * CT * 8, SLOTS = (K + 15) / 16;
    // Each pitch is an odd multiple of 8, which keeps a fragment's rows in different banks.
    constexpr int X_PITCH = FEATURE_WARPS * FT * 16 + 8;
    constexpr int SCORE_PITCH = CLASSES | 8, SLOPE_PITCH = 24;
    using Pair = Packet<float, 2>;
    constexpr int WEIGHT_PARTS = sizeof(Weight) == 2 ? 1 : sizeof(Stored) == 2 ? 2 : 3;
    using Parked = Packet<unsigned, 2>;

    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int g = lane / 4, t = lane % 4, own = threadIdx.x / 16, part = threadIdx.x % 16;
    const int first_feature = warp % FEATURE_WARPS * FT * 16;
    const int first_class = FEATURE_WARPS < 8 ? warp / FEATURE_WARPS * CT * 8 : 0;

    float* bias = (float*)(shared_memory() + BLOCK_TEAM_BYTES);
    float* slopes = bias + SLOTS * 16;                 // class by row
    float* exchange = slopes + CLASSES * SLOPE_PITCH;  // feature warp by row by class
    Parked* parked = (Parked*)(exchange + FEATURE_WARPS * 16 * SCORE_PITCH);
    Stored* rooms = (Stored*)(parked + (PARKED ? (WEIGHT_PARTS - 1) * FT * CT * 256 : 0));

    const int leap = gridDim.x * 16;
    Size first = blockIdx.x * 16;
    const int tiles = (int)((n - first + leap - 1) / leap);

    const auto fetch = [&](Size row, int stage) {
        constexpr int PACKETS = D * sizeof(Stored) / COPY_BYTES;
        Stored* to = rooms + (stage * 16 + own) * X_PITCH;
        if (row + own < n)
            copy_packets<COPY_BYTES, PACKETS, 16>(to, X + (row + own) * stride, part);
        commit_copies();
    };
    clear_shared(rooms, STAGES * 16 * X_PITCH * sizeof(Stored));
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; ++stage) fetch(first + stage * leap, stage);

    const auto parked_at = [&](int f, int c, int j) -> Parked& {
        return parked[(((j - 1) * FT + f) * CT + c) * 256 + threadIdx.x];
    };
    Factor<WEIGHT_PARTS> weights[FT][CT];
#pragma unroll
    for (int f = 0; f < FT; ++f)
#pragma unroll
        for (int c = 0; c < CT; ++c) {
            const auto weight = [&](int offset) {
                const int k = first_class + c * 8 + g, j = first_feature + f * 16 + 2 * t + offset;
                return k < K && j < D ? W[k * class_stride + j * feature_stride] : Weight{};
            };
            auto& held = weights[f][c];
            held = held.of(weight(0), weight(1), weight(8), weight(9));
#pragma unroll
            for (int j = 1; PARKED && j < WEIGHT_PARTS; ++j)
                parked_at(f, c, j) = {{held.front[j], held.back[j]}};
        }
    if (threadIdx.x < SLOTS * 16) bias[threadIdx.x] = b && threadIdx.x < K ? b[threadIdx.x] : 0.0f;
    Label<float> label(targets, smaller(first + own, n - 1));
    double value = 0;
    float* sums = gradients + blockIdx.x * (Size)(K * D + K);
    await_copies<STAGES - 2>();
    __syncthreads();

    for (int tile = 0, stage = 0; tile < tiles;) {
        // A float sum of like terms drifts, so the registers are emptied every so many tiles.
        const bool adds = tile > 0;
        float gradient[FT][CT][4] = {}, bias_gradient[SLOTS] = {};
        for (const int until = smaller(tiles, tile + (int)flush_every); tile < until; ++tile) {
            const Stored* rows = rooms + stage * 16 * X_PITCH + first_feature;
            float scores[CT][4] = {};
#pragma unroll
            for (int f = 0; f < FT; ++f) {
                Fragment<Stored, Short> x;
                x.template load<false>(rows + f * 16, X_PITCH, lane);
#pragma unroll
                for (int c = 0; c < CT; ++c) {
                    Factor<WEIGHT_PARTS> held = weights[f][c];
#pragma unroll
                    for (int j = 1; PARKED && j < WEIGHT_PARTS; ++j) {
                        const Parked words = parked_at(f, c, j);
                        held.front[j] = words.at[0];
                        held.back[j] = words.at[1];
                    }
                    // A warp has too few features for tensor cores' bias to show in 16-bit X.
                    float block[4] = {};
                    x.multiply(sizeof(Stored) == 2 ? scores[c] : block, held);
                    if constexpr (sizeof(Stored) == 4) add_block(scores[c], block);
                }
            }
            float* mine = exchange + (warp % FEATURE_WARPS * 16 + g) * SCORE_PITCH;
            mine += first_class + 2 * t;
#pragma unroll
            for (int c = 0; c < CT; ++c) {
                *(Pair*)(mine + c * 8) = {{scores[c][0], scores[c][1]}};
                *(Pair*)(mine + c * 8 + 8 * SCORE_PITCH) = {{scores[c][2], scores[c][3]}};
            }
            // The scores are there, and no warp still reads the previous tile or its slopes.
            __syncthreads();
            fetch(first + (STAGES - 1) * leap, (stage ? stage : STAGES) - 1);

            RegisterRow<float, WarpTeam<16>, SLOTS> row(part, K);
#pragma unroll
            for (int j = 0; j < SLOTS; ++j) {
                const int k = part + j * 16;
                row.slots[j] = bias[k];
                if (row.holds(j))
#pragma unroll
                    for (int w = 0; w < FEATURE_WARPS; ++w)
                        row.slots[j] += exchange[(w * 16 + own) * SCORE_PITCH + k];
            }
            value += pass_row<Loss, K>(row, targets, label, first + own, leap, n);
#pragma unroll
            for (int j = 0; j < SLOTS; ++j) {
                float slope = row.slots[j];
                if constexpr (PARTS == 1)
                    slope = dither_for(targets, first + own).round(row.slots[j]);
                bias_gradient[j] += row.slots[j];
                if (row.holds(j)) slopes[(part + j * 16) * SLOPE_PITCH + own] = slope;
            }
            // The slopes are there, the next tile has landed, and the scores may be overwritten.
            // Slopes past K are never written; they reach only columns of dWᵀ that are dropped.
            await_copies<STAGES - 2>();
            __syncthreads();

            Factor<PARTS> factors[CT];
#pragma unroll
            for (int c = 0; c < CT; ++c) {
                const float* column = slopes + (first_class + c * 8 + g) * SLOPE_PITCH + 2 * t;
                const Pair front = *(const Pair*)column, back = *(const Pair*)(column + 8);
                factors[c] = Factor<PARTS>::of(front.at[0], front.at[1], back.at[0], back.at[1]);
            }
#pragma unroll
            for (int f = 0; f < FT; ++f) {
                // Never true, since rows do not overlap. Without a branch here, ptxas would start
                // more blocks than its registers hold.
                if (f && f % (8 / CT) == 0 && stride <= f) break;
                Fragment<Stored> x;
                x.template load<true>(rows + f * 16, X_PITCH, lane);
#pragma unroll
                for (int c = 0; c < CT; ++c) {
                    float block[4] = {};
                    x.multiply(block, factors[c]);
                    add_block(gradient[f][c], block);
                }
            }
            first += leap;
            stage = stage + 1 < STAGES ? stage + 1 : 0;
        }

        const int own_class = first_class + 2 * t, own_feature = first_feature + g;
        float* own_sums = sums + own_class * D + own_feature;
#pragma unroll
        for (int c = 0; c < CT; ++c)
#pragma unroll
            for (int f = 0; f < FT; ++f)
#pragma unroll
                for (int e = 0; e < 4; ++e) {
                    const int k = c * 8 + e % 2, j = f * 16 + e / 2 * 8;
                    if (k < K - own_class && j < D - own_feature)
                        deposit(own_sums + (k * D + j), gradient[f][c][e], adds);
                }
        // db is summed over the 16 rows through `exchange`, which is idle between tiles.
#pragma unroll
        for (int j = 0; j < SLOTS; ++j)
            if (part + j * 16 < K) exchange[own * SCORE_PITCH + part + j * 16] = bias_gradient[j];
        __syncthreads();
        if (threadIdx.x < K) {
            float sum = 0;
            for (int r = 0; r < 16; ++r) sum += exchange[r * SCORE_PITCH + threadIdx.x];
            deposit(sums + K * D + threadIdx.x, sum, adds);
        }
        __syncthreads();
    }
    value = team_sum(BlockTeam<256>(), part == 0 ? value : 0.0);
    if (threadIdx.x == 0) values[blockIdx.x] = value;
}
