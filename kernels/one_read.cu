// Loss, dW = Σ wᵢ slopeᵢ xᵢᵀ and db for few classes, reading X once and writing no scores.
//
// X is n×d and contiguous, W is K×d. A team is LANES lanes of a warp, or for wide rows all WARPS
// warps of a block. Its threads split the features, V each, and hold their slices of W and dW in
// registers for the whole pass. A team streams groups of ROWS rows through a ring of STAGES rooms
// in shared memory. For each group
//   1. every thread scores its features, and a shuffle tree leaves lane l with row l % ROWS;
//   2. the warps of a team add their scores through shared memory;
//   3. the LANES / ROWS lanes that hold a row share its classes and evaluate the loss. Every warp
//      of a team does so, which is cheaper than a second barrier;
//   4. the group, still in shared memory, and its slopes are added to dW.
// Each warp, or each block of wide rows, owns one row of `gradients` (K·d + K: dW, then db) and of
// `values`. `finish_pass` sums those. The layout of shared memory is mirrored in plan/one_read.py.
#include "feature_slice.cuh"
#include "losses.cuh"
#include "passes.cuh"
#include "spans.cuh"

template <class Loss, class Stored, class T, int K, int V, int LANES, int WARPS, int ROWS,
          int STAGES, int BLOCKS>
__global__ void __launch_bounds__(WARPS > 1 ? 32 * WARPS : 128, BLOCKS)
one_read(const Stored* X, Size n, Size features, const T* W, Size class_stride, Size feature_stride,
         const T* b, Targets<T> targets, Size room_bytes, Size flush_every, T* gradients,
         double* values) {
    static_assert(WARPS == 1 || LANES == 32, "a team of several warps has all their lanes");
    static_assert(STAGES >= 3, "the groups in use, next in use and on their way need a room each");
    constexpr int BLOCK_WARPS = WARPS > 1 ? WARPS : 4, TEAM = LANES * WARPS;
    constexpr int TEAMS = 32 * BLOCK_WARPS / TEAM, SHARE = LANES / ROWS, WARP_ROWS = 32 / SHARE;
    constexpr int SLOTS = (K + SHARE - 1) / SHARE, PACKET = 16 / sizeof(T);
    constexpr int PITCH = ((SLOTS * SHARE + PACKET - 1) / PACKET | 1) * PACKET;  // odd: no conflicts
    constexpr int WARP_SCORES = WARP_ROWS * PITCH;

    const int d = (int)features, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int team = threadIdx.x / TEAM, member = threadIdx.x % TEAM;
    const int own = lane % ROWS, part = lane % LANES / ROWS, team_scores = lane / LANES * ROWS * PITCH;

    T* bias = (T*)shared_memory();
    T* slopes = bias + PITCH + warp * WARP_SCORES + team_scores;
    T* exchange = bias + PITCH + BLOCK_WARPS * WARP_SCORES;  // two buffers, used in turn
    char* rooms = (char*)(exchange + (SHARE > 1 ? 2 * BLOCK_WARPS * WARP_SCORES : 0));
    const auto room = [&](int stage) { return rooms + (stage * TEAMS + team) * (int)room_bytes; };

    // Blocks take tiles of TEAMS groups in turn, so that together they sweep X from end to end.
    const Size leap = (Size)gridDim.x * TEAMS * ROWS, start = (Size)blockIdx.x * TEAMS * ROWS;
    const int tiles = (int)((n - start + leap - 1) / leap);
    Size first = start + team * ROWS;

    const auto fetch = [&](Size row, int stage, bool wanted) {
        if (wanted) {
            const int count = (int)larger<Size>(0, smaller<Size>(ROWS, n - row)) * d;
            Stored* span = copy_span(room(stage), X + row * d, count, member, TEAM);
            // Rows past the end have slope 0, but 0 times stale memory could be NaN.
            for (int i = count + member; i < ROWS * d; i += TEAM) span[i] = Stored{};
        }
        commit_copies();
    };
    for (int stage = 0; stage < STAGES - 1; ++stage) fetch(first + stage * leap, stage, stage < tiles);

    FeatureSlice<T, K, V, TEAM> slice(W, class_stride, feature_stride, member, d);
    for (int k = threadIdx.x; k < PITCH; k += 32 * BLOCK_WARPS) bias[k] = b && k < K ? b[k] : T(0);
    Label<T> label(targets, smaller(first + own, n - 1));
    T bias_gradient[SLOTS] = {};
    double value = 0;
    const Size owner = WARPS > 1 ? blockIdx.x : blockIdx.x * BLOCK_WARPS + warp;
    await_copies<STAGES - 2>();
    __syncthreads();

    for (int tile = 0, stage = 0; tile < tiles;) {
        // A float sum of like terms drifts, so the registers are emptied every so many tiles.
        const bool adds = tile > 0;
        for (const int until = smaller(tiles, tile + (int)flush_every); tile < until; ++tile) {
            const Stored* rows = span_start(room(stage), X + first * d) + member;
            T scores[K];
            slice.template score<ROWS>(rows, d, own, scores);

            T* shared_scores = exchange + tile % 2 * BLOCK_WARPS * WARP_SCORES + team_scores + own * PITCH;
            if constexpr (SHARE > 1) {
#pragma unroll
                for (int k = 0; k < K; ++k) scores[k] = team_sum(WarpTeam<SHARE, ROWS>(), scores[k]);
                if (part == 0) store_packets<K>(shared_scores + warp * WARP_SCORES, scores);
            }

            // The one barrier of a tile. Past it the scores are there, the next group has landed,
            // and no thread still reads the previous group, whose room is refilled, or its slopes.
            await_copies<STAGES - 3>();
            if constexpr (WARPS > 1) __syncthreads();
            else __syncwarp();
            fetch(first + (STAGES - 1) * leap, (stage ? stage : STAGES) - 1, tile + STAGES - 1 < tiles);

            RegisterRow<T, SLOTS, SHARE, ROWS> row;
            row.first = part;
            row.classes = K;
#pragma unroll
            for (int j = 0; j < SLOTS; ++j) {
                const int k = part + j * SHARE;
                row.slots[j] = bias[k];
                if constexpr (SHARE == 1) row.slots[j] += scores[j];
                else if (k < K)
#pragma unroll
                    for (int w = 0; w < WARPS; ++w)
                        row.slots[j] += shared_scores[(WARPS > 1 ? w : warp) * WARP_SCORES + k];
            }
            value += pass_row<Loss>(row, targets, label, first + own, leap, n);
#pragma unroll
            for (int j = 0; j < SLOTS; ++j) {
                bias_gradient[j] += row.slots[j];
                if constexpr (SHARE > 1) slopes[own * PITCH + part + j * SHARE] = row.slots[j];
            }
            if constexpr (SHARE == 1) store_packets<K>(slopes + own * PITCH, row.slots);
            __syncwarp();

#pragma unroll
            for (int r = 0; r < ROWS; ++r) slice.add_gradient(rows + r * d, slopes + r * PITCH);
            first += leap;
            stage = stage + 1 < STAGES ? stage + 1 : 0;
        }

        const WarpTeam<32 / LANES, LANES> across_teams;
        T* sums = gradients + owner * (K * d + K);
#pragma unroll
        for (int k = 0; k < K; ++k)
#pragma unroll
            for (int j = 0; j < V; ++j) {
                const T sum = team_sum(across_teams, slice.gradient[k][j]);
                if (lane < LANES && slice.has(j)) deposit(sums + k * d + member + j * TEAM, sum, adds);
                slice.gradient[k][j] = 0;
            }
#pragma unroll
        for (int j = 0; j < SLOTS; ++j) {
            const T sum = team_sum(across_teams, team_sum(WarpTeam<ROWS>(), bias_gradient[j]));
            const int k = part + j * SHARE;
            if (lane < LANES && member < LANES && own == 0 && k < K) deposit(sums + K * d + k, sum, adds);
            bias_gradient[j] = 0;
        }
    }
    value = team_sum(WarpTeam<32>(), part == 0 ? value : 0.0);
    if (lane == 0 && member == 0) values[owner] = value;
}
