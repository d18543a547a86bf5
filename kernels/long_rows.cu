// As `score_rows`, for rows too long for a block's registers.
//
// A block takes a row and sweeps it where it lies, in runs of WIDTH scores. Softmax needs two
// sweeps, and the hinge's rival or a prediction one. The sweep that writes goes backwards, so that
// it starts on what L2 still holds. In a pass, a block keeps its part of db in global memory.
#include "losses.cuh"
#include "register_row.cuh"

constexpr int LONG_THREADS = 512;

template <class T, class Out, int PARTS, int WIDTH>
struct LongRow : RowState<T, BlockTeam<LONG_THREADS>, same_type<Out, Size>> {
    static constexpr bool IN_REGISTERS = false;
    static constexpr int BATCH = 32 / (WIDTH * sizeof(T)), ACROSS = LONG_THREADS * WIDTH;
    using Run = Packet<T, WIDTH>;
    const T* source;
    const T* bias;
    Out* out;
    T* bias_sums;  // null outside a pass
    bool adds;     // whether they hold an earlier row
    int classes, spacing;
    Dither dither;

    // In place, another thread will overwrite this score: a loss reduces between this and `write`.
    __device__ T at(int k) const { return bias ? source[k] + bias[k] : source[k]; }

    // Calls visit(k, run, count) for each of this thread's runs, of which `count` scores exist.
    template <bool BACKWARDS, class F>
    __device__ void sweep(F visit) const {
        const int rounds = (classes - 1) / (BATCH * ACROSS) + 1;
#pragma unroll 1
        for (int round = 0; round < rounds; ++round) {
            const int start = (BACKWARDS ? rounds - 1 - round : round) * (BATCH * ACROSS);
            const int first = start + threadIdx.x * WIDTH, left = classes - first;
            // Loads come in batches, as a store that may alias them would hold each one back.
            Run runs[BATCH];
#pragma unroll
            for (int j = 0; j < BATCH; ++j)
                runs[j] = j * ACROSS < left ? *(const Run*)(source + first + j * ACROSS) : Run{};
#pragma unroll
            for (int j = 0; j < BATCH; ++j) {
                const int k = first + j * ACROSS, count = left - j * ACROSS;
#pragma unroll
                for (int c = 0; c < WIDTH; ++c) {
                    if (bias && c < count) runs[j].at[c] += __ldg(bias + k + c);
                    if (c < count) this->inspect(runs[j].at[c]);
                }
                if (count > 0) visit(k, runs[j], count);
            }
        }
    }

    template <class F>
    __device__ void read(F f) const {
        sweep<false>([&](int k, const Run& run, int count) {
#pragma unroll
            for (int c = 0; c < WIDTH; ++c)
                if (c < count) f(k + c, run.at[c]);
        });
    }

    template <class F>
    __device__ void write(F f, T scale = 1) {
        scale *= this->weight;
        sweep<true>([&](int k, Run& run, int count) {
#pragma unroll
            for (int c = 0; c < WIDTH; ++c)
                run.at[c] = c < count ? f(k + c, run.at[c]) * scale : T(0);
            store_slopes<PARTS, WIDTH>(out + k, spacing, run.at, dither);
#pragma unroll
            for (int c = 0; c < WIDTH; ++c)
                if (bias_sums && c < count) deposit(bias_sums + k + c, run.at[c], adds);
        });
    }

    __device__ void clear() {
        for (int k = threadIdx.x * WIDTH; k < classes; k += ACROSS) {
            Run zeros = {};
            store_slopes<PARTS, WIDTH>(out + k, spacing, zeros.at, dither);
            for (int c = 0; bias_sums && !adds && c < WIDTH && k + c < classes; ++c)
                bias_sums[k + c] = 0;
        }
    }

    __device__ void amend(int k, T slope) {
        if (k / WIDTH % LONG_THREADS != threadIdx.x) return;
        slope *= this->weight;
        store_slopes<PARTS, 1>(out + k, spacing, &slope, dither);
        if (bias_sums) deposit(bias_sums + k, slope, true);
    }
};

template <class Loss, class T, class Out, int PARTS, bool IN_PASS, int WIDTH, int BLOCKS>
__global__ void __launch_bounds__(LONG_THREADS, BLOCKS)
long_rows(const T* S, Size stride, Size n, Size K, const T* bias, Targets<T> targets,
          RowOutputs<T, Out> outputs) {
    double total = 0;
#pragma unroll 1
    for (Size i = blockIdx.x; i < n; i += gridDim.x) {
        LongRow<T, Out, PARTS, WIDTH> row;
        row.source = S + i * stride;
        row.bias = IN_PASS ? bias : nullptr;
        row.out = outputs.out + i * (larger(PARTS, 1) * outputs.spacing);
        row.bias_sums = IN_PASS ? outputs.bias_sums + blockIdx.x * K : nullptr;
        row.adds = i != blockIdx.x;
        row.classes = (int)K;
        row.spacing = (int)outputs.spacing;
        row.dither = dither_for(targets, outputs.first_row + i);
        const Example<T> example = example_of<Loss>(targets, i, Label<T>(targets, i), (int)K, 0);
        const T value = weighted_loss<Loss>(row, example);
        total += value;
        if (threadIdx.x) continue;
        if constexpr (!IN_PASS) outputs.values[i] = value;
        if constexpr (same_type<Out, Size>) outputs.out[i] = choice_of(row, example, value);
    }
    if (IN_PASS && threadIdx.x == 0) outputs.totals[blockIdx.x] = total;
}
