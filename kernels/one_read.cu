// Loss, dW = Σ wᵢ slopeᵢ xᵢᵀ and db for few classes, reading X once and writing no scores.
//
// X is n×D and contiguous, W is K×D. A team is LANES lanes of a warp, or for wide rows all WARPS
// warps of a block. Its threads split the features, and hold their slices of W and dW in registers
// for the whole pass. A team streams groups of ROWS rows through a ring of STAGES rooms in shared
// memory, each ROOM bytes. For each group
//   1. every thread scores its features, and a shuffle tree leaves lane l with row l % ROWS;
//   2. the warps of a team add their scores through shared memory;
//   3. the LANES / ROWS lanes that hold a row share its classes and evaluate the loss. Every warp
//      of a team does so, which is cheaper than a second barrier;
//   4. the group, still in shared memory, and its slopes are added to dW.
// Each warp, or each block of wide rows, owns one row of `gradients` (K·D + K: dW, then db) and of
// `values`. `finish_pass` sums those. The layout of shared memory is mirrored in plan/one_read.py.
#include "feature_slice.cuh"
#include "losses.cuh"
#include "passes.cuh"
#include "spans.cuh"

template <class Loss, class Stored, class Weight, class T, int K, int D, int LANES, int WARPS,
          int ROWS, int ROOM, int STAGES, int BLOCKS>
__global__ void __launch_bounds__(WARPS > 1 ? 32 * WARPS : 128, BLOCKS)
one_read(const Stored* X, Size n, const Weight* W, Size class_stride, Size feature_stride,
         const T* b, Targets<T> targets, Size flush_every, T* gradients, double* values) {
    static_assert(WARPS == 1 || LANES == 32, "a team of several warps has all their lanes");
    static_assert(STAGES >= 3, "the groups in use, next in use and on their way need a room each");
    constexpr int BLOCK_WARPS = WARPS > 1 ? WARPS : 4, THREADS = 32 * BLOCK_WARPS;
    constexpr int TEAM = LANES * WARPS, TEAMS = THREADS / TEAM, SHARE = LANES / ROWS;
    constexpr int SLOTS = (K + SHARE - 1) / SHARE, PACKET = 16 / sizeof(T);
    // A row of scores is an odd number of packets, which keeps adjacent rows in different banks.
    constexpr int PITCH = ((SLOTS * SHARE + PACKET - 1) / PACKET | 1) * PACKET;
    constexpr int WARP_SCORES = 32 / SHARE * PITCH, BLOCK_SCORES = BLOCK_WARPS * WARP_SCORES;

    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int team = TEAMS > 1 ? threadIdx.x / TEAM : 0, member = threadIdx.x % TEAM;
    const int own = lane % ROWS, part = lane % LANES / ROWS;
    const int team_scores = lane / LANES * ROWS * PITCH;

    T* bias = (T*)shared_memory();
    T* slopes = bias + PITCH + warp * WARP_SCORES + team_scores;
    T* exchange = bias + PITCH + BLOCK_SCORES;  // two buffers, used in turn
    char* rooms = (char*)(exchange + (SHARE > 1 ? 2 * BLOCK_SCORES : 0));
    const auto room = [&](int stage) { return rooms + (stage * TEAMS + team) * ROOM; };

    // Blocks take tiles of TEAMS groups in turn, so that together they sweep X from end to end.
    const int leap = gridDim.x * TEAMS * ROWS, start = blockIdx.x * TEAMS * ROWS;
    const int tiles = (int)((n - start + leap - 1) / leap);
    Size first = start + team * ROWS;

    const auto fetch = [&](Size row, int stage) {
        const Stored* group = X + row * D;
        if (row + ROWS <= n) copy_whole_span<ROWS * D, TEAM>(room(stage), group, member);
        else if (row < n) copy_span(room(stage), group, (int)(n - row) * D, member, TEAM);
        commit_copies();
    };
    clear_shared(rooms, STAGES * TEAMS * ROOM);
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; ++stage) fetch(first + stage * leap, stage);

    FeatureSlice<T, K, D, TEAM> slice(W, class_stride, feature_stride, member);
    if (threadIdx.x < PITCH) bias[threadIdx.x] = b && threadIdx.x < K ? b[threadIdx.x] : T(0);
    Label<T> label(targets, smaller(first + own, n - 1));
    T bias_gradient[SLOTS] = {};
    double value = 0;
    await_copies<STAGES - 2>();
    __syncthreads();

    const Size owner = WARPS > 1 ? blockIdx.x : blockIdx.x * BLOCK_WARPS + warp;
    for (int tile = 0, stage = 0; tile < tiles;) {
        // A float sum of like terms drifts, so the registers are emptied every so many tiles.
        const bool adds = tile > 0;
        for (const int until = smaller(tiles, tile + (int)flush_every); tile < until; ++tile) {
            const Stored* rows = span_start(room(stage), X + first * D) + member;
            T scores[K];
            slice.template score<ROWS>(rows, own, scores);

            T* partial_scores = exchange + (tile & 1) * BLOCK_SCORES + team_scores + own * PITCH;
            if constexpr (SHARE > 1) {
#pragma unroll
                for (int k = 0; k < K; ++k)
                    scores[k] = team_sum(WarpTeam<SHARE, ROWS>(), scores[k]);
                if (part == 0) store_packets<K>(partial_scores + warp * WARP_SCORES, scores);
            }

            // The one barrier of a tile. Past it the scores are there, the next group has landed,
            // and no thread still reads the previous group, whose room is refilled, or its slopes.
            await_copies<STAGES - 3>();
            if constexpr (WARPS > 1) __syncthreads();
            else __syncwarp();
            fetch(first + (STAGES - 1) * leap, (stage ? stage : STAGES) - 1);

            RegisterRow<T, WarpTeam<SHARE, ROWS>, SLOTS> row(part, K);
#pragma unroll
            for (int j = 0; j < SLOTS; ++j) {
                const int k = part + j * SHARE;
                row.slots[j] = bias[k];
                if constexpr (SHARE == 1) {
                    row.slots[j] += scores[j];
                } else if (row.holds(j)) {
#pragma unroll
                    for (int w = 0; w < WARPS; ++w)
                        row.slots[j] += partial_scores[(WARPS > 1 ? w : warp) * WARP_SCORES + k];
                }
            }
            value += pass_row<Loss, K>(row, targets, label, first + own, leap, n);
#pragma unroll
            for (int j = 0; j < SLOTS; ++j) {
                bias_gradient[j] += row.slots[j];
                if constexpr (SHARE > 1) slopes[own * PITCH + part + j * SHARE] = row.slots[j];
            }
            if constexpr (SHARE == 1) store_packets<K>(slopes + own * PITCH, row.slots);
            __syncwarp();

#pragma unroll
            for (int r = 0; r < ROWS; ++r) slice.add_gradient(rows + r * D, slopes + r * PITCH);
            first += leap;
            stage = stage + 1 < STAGES ? stage + 1 : 0;
        }

        const WarpTeam<32 / LANES, LANES> across_teams;
        T* sums = gradients + owner * (K * D + K);
#pragma unroll
        for (int j = 0; j < slice.V; ++j)
#pragma unroll
            for (int k = 0; k < K; ++k) {
                const T sum = team_sum(across_teams, slice.gradient[k][j]);
                const int feature = member + j * TEAM;
                if (lane < LANES && feature < D) deposit(sums + k * D + feature, sum, adds);
                slice.gradient[k][j] = 0;
            }
#pragma unroll
        for (int j = 0; j < SLOTS; ++j) {
            const T sum = team_sum(across_teams, team_sum(WarpTeam<ROWS>(), bias_gradient[j]));
            const int k = part + j * SHARE;
            const bool speaks = lane < LANES && member < LANES && own == 0;
            if (speaks && k < K) deposit(sums + K * D + k, sum, adds);
            bias_gradient[j] = 0;
        }
    }
    value = team_sum(WarpTeam<32>(), part == 0 ? value : 0.0);
    if (lane == 0 && member == 0) values[owner] = value;
}
