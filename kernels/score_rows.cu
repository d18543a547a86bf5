// Scores to slopes, with each row in registers: one read of each score, and one write of its slope.
//
// S is n×K with rows `stride` apart, and `outputs.out` may be S. TEAM threads share a row, a part
// of a warp or a whole block, and each holds PACKETS runs of WIDTH scores. Runs are 16 bytes if the
// rows are padded to that. Otherwise rows are contiguous and runs are single scores, and a warp
// that has several rows moves them through shared memory, so that its accesses are coalesced.
//
// IN_PASS, the bias is added, and each block sums its rows' losses and slopes, the latter in shared
// memory, whose layout is mirrored in plan/rows.py. Otherwise each row's loss is written.
#include "losses.cuh"
#include "register_row.cuh"

template <int TEAM> constexpr int ROW_THREADS = TEAM > 32 ? TEAM : 128;

// Every pointer is to this thread's first class.
template <class T, class Out, int PARTS, bool SUMS, int TEAM, int WIDTH, int SLOTS>
struct LoadedRow : RegisterRow<T, TeamOf<TEAM>, SLOTS, WIDTH, same_type<Out, Size>> {
    using Base = RegisterRow<T, TeamOf<TEAM>, SLOTS, WIDTH, same_type<Out, Size>>;
    using Base::Base, Base::slots, Base::holds, Base::class_in;
    using Run = Packet<T, WIDTH>;
    const T* source;
    const T* bias;
    Out* out;
    Run* sums;
    int spacing;
    Dither dither;
    bool live;  // false for a team past the last row, which only keeps its warp company

    __device__ void load() {
#pragma unroll
        for (int j = 0; j < SLOTS; j += WIDTH) {
            const Run run = holds(j) ? *(const Run*)(source + class_in(j)) : Run{};
#pragma unroll
            for (int c = 0; c < WIDTH; ++c) slots[j + c] = run.at[c];
        }
    }

    __device__ void add_bias() {
#pragma unroll
        for (int j = 0; j < SLOTS - WIDTH; j += WIDTH) {
            const Run run = *(const Run*)(bias + class_in(j));
#pragma unroll
            for (int c = 0; c < WIDTH; ++c) slots[j + c] += run.at[c];
        }
#pragma unroll
        for (int j = SLOTS - WIDTH; j < SLOTS; ++j)  // the bias has no padding
            if (holds(j)) slots[j] += bias[class_in(j)];
    }

    // Reading memory again is cheaper than a search of the registers. In place, another thread
    // will overwrite this score, so a loss must reduce between this and `write`.
    __device__ T at(int k) const { return bias ? source[k] + bias[k] : source[k]; }

    template <bool SUMMED>
    __device__ void store() {
        __syncwarp();  // in place, a warp's other lanes may still be reading these scores
#pragma unroll
        for (int j = 0; j < SLOTS; j += WIDTH) {
            if (!live || !holds(j)) continue;
            store_slopes<PARTS, WIDTH>(out + class_in(j), spacing, slots + j, dither);
            if constexpr (SUMMED) {
                Run sum = sums[j / WIDTH * ROW_THREADS<TEAM>];
#pragma unroll
                for (int c = 0; c < WIDTH; ++c) sum.at[c] += slots[j + c];
                sums[j / WIDTH * ROW_THREADS<TEAM>] = sum;
            }
        }
    }

    template <class F>
    __device__ void write(F f, T scale = 1) {
        Base::write(f, scale);
        store<SUMS>();
    }

    __device__ void clear() {
        Base::clear();
        store<false>();
    }

    __device__ void amend(int k, T slope) {
        const unsigned run = (unsigned)k / (WIDTH * TEAM), within = (unsigned)k % (WIDTH * TEAM);
        if (!live || within >= WIDTH) return;  // another thread's
        slope *= this->weight;
        store_slopes<PARTS, 1>(out + k, spacing, &slope, dither);
        if constexpr (SUMS) sums[run * ROW_THREADS<TEAM>].at[within] += slope;
    }
};

// A warp's copy of `count` values, at most SLOTS a lane.
template <int SLOTS, class T>
__device__ inline void copy_by_warp(T* to, const T* from, int count) {
    const int lane = threadIdx.x % 32;
    T held[SLOTS];
#pragma unroll
    for (int j = 0; j < SLOTS; ++j) held[j] = lane + 32 * j < count ? from[lane + 32 * j] : T(0);
#pragma unroll
    for (int j = 0; j < SLOTS; ++j)
        if (lane + 32 * j < count) to[lane + 32 * j] = held[j];
}

template <class Loss, class T, class Out, int PARTS, bool IN_PASS, int TEAM, int WIDTH, int PACKETS,
          int BLOCKS>
__global__ void __launch_bounds__(ROW_THREADS<TEAM>, BLOCKS)
score_rows(const T* S, Size stride, Size n, Size K, const T* bias, Targets<T> targets,
           RowOutputs<T, Out> outputs) {
    constexpr int THREADS = ROW_THREADS<TEAM>, TEAMS = THREADS / TEAM, SLOTS = PACKETS * WIDTH;
    constexpr int WARP_ROWS = TEAM < 32 ? 32 / TEAM : 1;
    constexpr bool CHOOSES = same_type<Out, Size>, SUMS = IN_PASS && !CHOOSES;
    constexpr bool STAGED = WIDTH == 1 && TEAM < 32;
    using Run = Packet<T, WIDTH>;
    const int classes = (int)K, member = threadIdx.x % TEAM, team = threadIdx.x / TEAM;

    Run* sums = (Run*)(shared_memory() + BLOCK_TEAM_BYTES);  // packet by thread
    T* stage = (T*)(sums + SUMS * PACKETS * THREADS) + threadIdx.x / 32 * 32 * SLOTS;
    if constexpr (SUMS)
#pragma unroll
        for (int p = 0; p < PACKETS; ++p) sums[p * THREADS + threadIdx.x] = {};

    const int leap = gridDim.x * TEAMS;
    double total = 0;
    Size warp_row = blockIdx.x * TEAMS + team / WARP_ROWS * WARP_ROWS;
#pragma unroll 1
    for (; warp_row < n; warp_row += leap) {
        LoadedRow<T, Out, PARTS, SUMS, TEAM, WIDTH, SLOTS> row(member, classes);
        const int rows = (int)smaller<Size>(WARP_ROWS, n - warp_row);
        row.live = WARP_ROWS == 1 || team % WARP_ROWS < rows;
        const int place = WARP_ROWS == 1 ? 0 : smaller(team % WARP_ROWS, rows - 1);
        const Size i = warp_row + place;
        const Label<T> label(targets, i);
        row.source = S + i * stride + row.first;
        row.out = outputs.out + i * (larger(PARTS, 1) * outputs.spacing) + row.first;
        if constexpr (STAGED) {
            copy_by_warp<SLOTS>(stage, S + warp_row * classes, rows * classes);
            __syncwarp();
            row.source = stage + place * classes + row.first;
            if constexpr (!CHOOSES) row.out = stage + place * classes + row.first;
        }
        row.bias = IN_PASS && bias ? bias + row.first : nullptr;
        row.sums = sums + threadIdx.x;
        row.spacing = (int)outputs.spacing;
        row.dither = dither_for(targets, outputs.first_row + i);
        row.load();
        if (IN_PASS && bias) row.add_bias();
        // A lone block has no other to hide its loads behind.
        if (BLOCKS == 1 && i + leap < n)
            prefetch_row(S + (i + leap) * stride, classes, member, TEAM);

        const Example<T> example = example_of<Loss>(targets, i, label, classes, row.first);
        const T value = weighted_loss<Loss>(row, example);
        if (row.live && member == 0) {
            if constexpr (IN_PASS) total += value;
            else outputs.values[i] = value;
            if constexpr (CHOOSES) outputs.out[i] = choice_of(row, example, value);
        }
        if constexpr (STAGED) {
            __syncwarp();
            if constexpr (!CHOOSES)
                copy_by_warp<SLOTS>(outputs.out + warp_row * classes, stage, rows * classes);
        }
    }

    if constexpr (IN_PASS) {
        total = team_sum(BlockTeam<THREADS>(), total);  // its barriers serve `sums` too
        if (threadIdx.x == 0) outputs.totals[blockIdx.x] = total;
    }
    if constexpr (SUMS)
        for (int k = threadIdx.x; k < classes; k += THREADS) {
            const Run* run = sums + k / (WIDTH * TEAM) * THREADS + k / WIDTH % TEAM;
            T sum = 0;
#pragma unroll 4
            for (int other = 0; other < TEAMS; ++other) sum += run[other * TEAM].at[k % WIDTH];
            outputs.bias_sums[blockIdx.x * K + k] = sum;
        }
}
