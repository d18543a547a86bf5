// Scores to slopes, a row at a time: values[i] = wᵢ·loss(S[i] + bias), out[i] = wᵢ·slope.
//
// S and out are n×K with rows `stride` apart, and may be one array. A block copies its rows into
// shared memory, the loss makes its passes there, and each score is read from and each slope
// written to device memory once. TEAM threads share a row:
//   1        short rows. Slopes go back through shared memory, so that the stores are coalesced;
//   32       a warp a row;
//   larger   the whole block. Past `held` classes the row does not fit, and its tail is read in
//            place on each pass, from L2 after the first.
// With INDEX nothing is written to out: indices[i] is the class of positive slope, or -1 if there
// is none or the row is bad. That is the hinge's rival, or with BestClass the prediction.
#include "losses.cuh"
#include "spans.cuh"

template <int TEAM, bool IN_WARP = (TEAM <= 32)> struct TeamOf : WarpTeam<TEAM> {};
template <int TEAM> struct TeamOf<TEAM, false> : BlockTeam<TEAM> {};

template <class T, int TEAM, bool INDEX>
struct StagedRow : Weighing<T> {
    TeamOf<TEAM> team;
    const T* staged;  // the first `held` scores, bias included
    const T* source;
    const T* bias;
    T* slopes;
    int lane, twist, classes;
    int held;  // 0 for a team past the last row, which only keeps its warp company
    int positive = -1;

    __device__ T unstaged(int k) const { return bias ? source[k] + bias[k] : source[k]; }

    template <class F>
    __device__ void read_staged(F f) const {
#pragma unroll 4
        for (int i = lane; i < held; i += TEAM) f(i ^ twist, staged[i ^ twist]);
    }

    template <class F>
    __device__ void read(F f) const {
        if constexpr (TEAM > 32) {
            // Loads come in batches, as a store to a row that aliases them would hold each back.
            constexpr int BATCH = 32 / sizeof(T);
            for (int first = held + lane; first < classes; first += BATCH * TEAM) {
                T scores[BATCH];
#pragma unroll
                for (int j = 0; j < BATCH; ++j)
                    scores[j] = first + j * TEAM < classes ? unstaged(first + j * TEAM) : T(0);
#pragma unroll
                for (int j = 0; j < BATCH; ++j)
                    if (first + j * TEAM < classes) f(first + j * TEAM, scores[j]);
            }
        }
        read_staged(f);
    }

    __device__ T at(int k) const { return TEAM <= 32 || k < held ? staged[k] : unstaged(k); }

    template <class F>
    __device__ void write(F f) {
        read([&](int k, T score) {
            const T slope = f(k, score), weighted = this->weighed(slope, score);
            if constexpr (INDEX) positive = slope > 0 ? k : positive;
            else slopes[k] = weighted;
        });
    }
};

template <class Loss, class T, int TEAM, bool INDEX>
__global__ void __launch_bounds__(TEAM < 256 ? 256 : TEAM)
score_rows(const T* S, Size stride, Size n, Size K, Size held, const T* bias, Targets<T> targets,
           T* out, T* values, Size* indices) {
    const int classes = (int)K, pitch = (int)stride, teams = blockDim.x / TEAM;
    const int thread = threadIdx.x, threads = blockDim.x, team = thread / TEAM;
    const Size first = (Size)blockIdx.x * teams;
    const int rows = (int)smaller<Size>(teams, n - first), count = (rows - 1) * pitch + (int)held;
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
    if (tables) example.table = tables + (live ? team : 0) * classes;
    await_copies<0>();
    __syncthreads();

    T* staged = tile + team * pitch;
    StagedRow<T, TEAM, INDEX> row;
    row.staged = staged;
    row.source = S + i * stride;
    row.bias = bias;
    row.slopes = TEAM == 1 ? staged : out + i * stride;
    row.lane = thread % TEAM;
    row.held = live ? (int)held : 0;
    row.classes = classes;
    row.twist = 0;
    if constexpr (TEAM == 1) {
        // Rows a multiple of 2ᵐ apart share banks, unless neighbours take their classes in
        // different orders: XOR permutes each run of 2ᵐ.
        constexpr int BANKS = 128 / sizeof(T);
        const int multiple = classes | pitch | BANKS;
        row.twist = thread % BANKS * (multiple & -multiple) / BANKS;
    }
    if (bias) {
        row.read_staged([&](int k, T score) { staged[k] = score + bias[k]; });
        if constexpr (TEAM > 1) __syncthreads();  // at() reads another thread's score
    }

    const T value = weighted_loss<Loss>(row, example);
    const int positive = INDEX ? team_max(row.team, row.positive) : -1;
    if (live && row.lane == 0) {
        if (values) values[i] = value;
        if constexpr (INDEX) indices[i] = value == value ? positive : -1;
    }
    if constexpr (TEAM == 1 && !INDEX) {
        __syncthreads();
#pragma unroll 4
        for (int j = thread; j < count; j += threads) out[first * stride + j] = tile[j];
    }
}
