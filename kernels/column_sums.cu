// Sums down the columns of a matrix, in float64 and in a fixed order.
//
// A block takes `lanes` adjacent columns, a power of two, and its threads are `lanes` wide and
// SUM_THREADS / lanes deep. Each thread sums every so-manyth row, and a tree joins them.
#include "numbers.cuh"

constexpr int SUM_THREADS = 512;

// The sum of rows [first, last) of this thread's column, valid in the block's top `lanes` threads.
template <class T>
__device__ inline double sum_column(const T* A, Size stride, Size first, Size last, Size column,
                                    bool live, int lanes) {
    constexpr int BATCH = 8;  // independent loads in flight, and float adds for each float64 one
    const int depth = SUM_THREADS / lanes;
    double total = 0;
    for (Size row = first + threadIdx.x / lanes; live && row < last; row += BATCH * depth) {
        T terms[BATCH];
        decltype(widen(T{})) batch = 0;
#pragma unroll
        for (int j = 0; j < BATCH; ++j)
            terms[j] = row + j * depth < last ? A[(row + j * depth) * stride + column] : T{};
#pragma unroll
        for (int j = 0; j < BATCH; ++j) batch += widen(terms[j]);
        total += batch;
    }
    double* totals = (double*)shared_memory();
    for (int half = SUM_THREADS / 2; half >= lanes; half /= 2) {
        // Each round writes its own part of shared memory, so one barrier a round is enough.
        if (threadIdx.x >= half && threadIdx.x < 2 * half) totals[threadIdx.x] = total;
        __syncthreads();
        if (threadIdx.x < half) total += totals[threadIdx.x + half];
    }
    return total;
}

// out[g] (+)= the sum of the g-th `group_rows` rows of A, where g = blockIdx.y.
template <class T, class Out>
__global__ void __launch_bounds__(SUM_THREADS)
column_sums(const T* A, Size stride, Size rows, Size columns, Size lanes, Size group_rows,
            Size accumulate, Out* out) {
    const Size column = blockIdx.x * lanes + threadIdx.x % (int)lanes;
    const Size first = blockIdx.y * group_rows, last = smaller(rows, first + group_rows);
    const double total = sum_column(A, stride, first, last, column, column < columns, (int)lanes);
    if (threadIdx.x < lanes && column < columns) {
        Out& sum = out[blockIdx.y * columns + column];
        sum = Out(accumulate ? sum + total : total);
    }
}

// Ends a one-read pass in one launch: `rows` partial gradients, and in the last block their values.
template <class T>
__global__ void __launch_bounds__(SUM_THREADS)
finish_pass(const T* gradients, const double* values, Size rows, Size columns, Size lanes,
            T* gradient, double* value) {
    if (blockIdx.x == gridDim.x - 1) {
        const double total = sum_column(values, 1, 0, rows, 0, true, 1);
        if (threadIdx.x == 0) *value = total;
    } else {
        const Size column = blockIdx.x * lanes + threadIdx.x % (int)lanes;
        const bool live = column < columns;
        const double total = sum_column(gradients, columns, 0, rows, column, live, (int)lanes);
        if (threadIdx.x < lanes && live) gradient[column] = T(total);
    }
}
