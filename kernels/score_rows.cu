// Scores to slopes, a row at a time: values[i] = wᵢ·loss(S[i] + bias), out[i] = wᵢ·slope.
//
// S is n×K with rows `stride` apart. If `second` is not 0, a score is the sum of two terms, that
// far apart. A block copies its rows into shared memory and the loss makes its passes there, so
// device memory sees one read of each score and one write of each slope. TEAM threads share a row:
//   1        short rows. Slopes go back through shared memory, so that the stores are coalesced;
//   16, 32   half a warp, or a warp, a row;
//   larger   the whole block. Past `held` classes the row does not fit, and its tail is read in
//            place on each pass, from L2 after the first.
// What is written depends on Out:
//   T        the slopes, laid out as S is. out may be S;
//   BFloat   the slopes for a tensor-core product, with rows `out_stride` apart: a low part and,
//            `out_second` further on, a high part, or if that is 0 one dithered part;
//   Size     out[i] is the class of positive slope, or -1 if there is none or the row is bad. That
//            is the hinge's rival, or with BestClass the prediction.
#include "losses.cuh"
#include "spans.cuh"

template <int TEAM, bool IN_WARP = (TEAM <= 32)> struct TeamOf : WarpTeam<TEAM> {};
template <int TEAM> struct TeamOf<TEAM, false> : BlockTeam<TEAM> {};

// `Store` takes (k, slope, weighted slope).
template <class T, int TEAM, class Store>
struct StagedRow : Weighing<T> {
    TeamOf<TEAM> team;
    Store store;
    const T* staged;  // the first `held` scores, bias included
    const T* source;
    const T* bias;
    int lane, twist, classes;
    int held;  // 0 for a team past the last row, which only keeps its warp company

    __device__ explicit StagedRow(Store store) : store(store) {}

    __device__ T unstaged(int k) const { return bias ? source[k] + bias[k] : source[k]; }

    template <class F>
    __device__ void read_staged(F f) const {
#pragma unroll 4
        for (int i = lane; i < held; i += TEAM) f(i ^ twist, staged[i ^ twist]);
    }

    template <class F>
    __device__ void read(F f) const {
        if constexpr (TEAM > 256) {
            // Loads come in batches, as a store that may alias them would hold each one back.
            constexpr int BATCH = 8;
            int k = held + lane;
            for (; k + (BATCH - 1) * TEAM < classes; k += BATCH * TEAM) {
                T scores[BATCH];
#pragma unroll
                for (int j = 0; j < BATCH; ++j) scores[j] = unstaged(k + j * TEAM);
#pragma unroll
                for (int j = 0; j < BATCH; ++j) f(k + j * TEAM, scores[j]);
            }
#pragma unroll 1
            for (; k < classes; k += TEAM) f(k, unstaged(k));
        }
        read_staged(f);
    }

    // In place, another thread will overwrite the tail: a loss reduces between this and `write`.
    __device__ T at(int k) const { return TEAM <= 256 || k < held ? staged[k] : unstaged(k); }

    template <class F>
    __device__ void write(F f) {
        read([&](int k, T score) {
            const T slope = f(k, score);
            store(k, slope, this->weighed(slope, score));
        });
    }
};

template <class T, class Out>
__device__ inline void store_slope(Out* row, int second, Size i, int k, T slope) {
    if constexpr (same_type<Out, T>) {
        row[k] = slope;
    } else if (second) {
        const Out high = narrow<Out>(slope);
        row[k] = narrow<Out>(slope - widen(high));
        row[k + second] = high;
    } else {
        row[k] = dither<Out>(slope, i, k);
    }
}

// Rows a multiple of 2ᵐ apart share banks, unless neighbouring threads take their classes in
// different orders. XOR with this permutes each run of 2ᵐ.
template <class T>
__device__ inline int twist_of(int classes, int pitch) {
    constexpr int BANKS = 128 / sizeof(T);
    const int multiple = classes | pitch | BANKS;
    return threadIdx.x % BANKS * (multiple & -multiple) / BANKS;
}

// Left to choose its occupancy (0), ptxas spills float64 kernels to fit one more block.
template <class Loss, class T, class Out, int TEAM>
__global__ void __launch_bounds__(TEAM < 256 ? 256 : TEAM, sizeof(T) == 4 ? 0 : TEAM > 256 ? 1 : 3)
score_rows(const T* S, Size stride, Size second, Size n, Size K, Size held, const T* bias,
           Targets<T> targets, T* values, Out* out, Size out_stride, Size out_second) {
    constexpr bool CHOOSES = same_type<Out, Size>;
    const int classes = (int)K, pitch = (int)stride, teams = blockDim.x / TEAM;
    const int thread = threadIdx.x, threads = blockDim.x, team = thread / TEAM;
    const Size first = (Size)blockIdx.x * teams;
    const int rows = (int)smaller<Size>(teams, n - first);
    const int count = (rows - 1) * pitch + (int)(second + held);
    const int part_two = (int)out_second;
    const bool live = team < rows;
    const Size i = first + (live ? team : 0);

    char* room = shared_memory() + BLOCK_TEAM_BYTES;
    T* tile = copy_span(room, S + first * stride, count, thread, threads);
    const T* tables = nullptr;
    if (TEAM == 1 && targets.table) {
        // A thread a row would read the table with one cache line a lane.
        room += (teams * pitch * sizeof(T) + 31) / 16 * 16;
        tables = copy_span(room, targets.table + first * K, rows * classes, thread, threads);
    }
    commit_copies();
    Example<T> example = example_of<Loss>(targets, i, Label<T>(targets, i), classes);
    if constexpr (TEAM == 1) example.table = tables + (live ? team : 0) * classes;
    await_copies<0>();
    __syncthreads();

    T* staged = tile + team * pitch;
    int chosen = -1;
    const auto store = [&](int k, T slope, T weighted) {
        if constexpr (CHOOSES) chosen = slope > 0 ? k : chosen;
        else if constexpr (TEAM == 1) staged[k] = weighted;
        else store_slope(out + i * out_stride, part_two, i, k, weighted);
    };
    StagedRow<T, TEAM, decltype(store)> row(store);
    row.staged = staged;
    row.source = S + i * stride;
    row.bias = bias;
    row.lane = thread % TEAM;
    row.twist = TEAM == 1 ? twist_of<T>(classes, pitch) : 0;
    row.classes = classes;
    row.held = live ? (int)held : 0;
    if (bias || second) {
        row.read_staged([&](int k, T score) {
            if (second) score += staged[k + (int)second];
            staged[k] = bias ? score + __ldg(bias + k) : score;
        });
        if constexpr (TEAM > 1) __syncthreads();  // at() reads another thread's score
    }

    const T value = weighted_loss<Loss>(row, example);
    if constexpr (CHOOSES) chosen = team_max(row.team, chosen);
    if (live && row.lane == 0) {
        if (values) values[i] = value;
        if constexpr (CHOOSES) out[i] = value == value ? chosen : -1;
    }
    if constexpr (TEAM == 1 && !CHOOSES) {
        __syncthreads();
        out += first * out_stride;
        if constexpr (same_type<Out, T>) {
#pragma unroll 4
            for (int j = thread; j < count; j += threads) out[j] = tile[j];
        } else {
            for (int r = thread / 32; r < rows; r += threads / 32)
#pragma unroll 1
                for (int k = thread % 32; k < classes; k += 32)
                    store_slope(out + r * out_stride, part_two, first + r, k, tile[r * pitch + k]);
        }
    }
}
