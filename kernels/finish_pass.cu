// Ends a pass, or a chunk of one, in one launch: adds up the partial sums of dW, db and the loss,
// in float64 and in a fixed order.
//
// A block takes `lanes` adjacent columns of one of the three, a power of two, and its threads are
// `lanes` wide and SUM_THREADS / lanes deep. Each thread sums every so-manyth row, and a tree joins
// them. The blocks of dW come first, then those of db, and then that of the loss.
#include "numbers.cuh"

constexpr int SUM_THREADS = 512;

// Field for field, `_column_sums` in launch.py. It has no blocks if there is nothing to add up.
template <class T>
struct ColumnSums {
    const T* parts;  // rows×columns
    T* out;
    Size rows, columns, lanes, blocks;
};

template <class T>
__device__ inline void sum_columns(const ColumnSums<T>& sums, Size block, bool accumulate) {
    constexpr int BATCH = 8;  // independent loads in flight, and float adds for each float64 one
    const int lanes = (int)sums.lanes, depth = SUM_THREADS / lanes;
    const Size rows = sums.rows, column = block * lanes + threadIdx.x % lanes;
    const bool live = column < sums.columns;
    double total = 0;
    for (Size row = threadIdx.x / lanes; live && row < rows; row += BATCH * depth) {
        T terms[BATCH], batch = 0;
#pragma unroll
        for (int j = 0; j < BATCH; ++j) {
            const Size at = row + j * depth;
            terms[j] = at < rows ? sums.parts[at * sums.columns + column] : T(0);
        }
#pragma unroll
        for (int j = 0; j < BATCH; ++j) batch += terms[j];
        total += batch;
    }
    double* totals = (double*)shared_memory();
    for (int half = SUM_THREADS / 2; half >= lanes; half /= 2) {
        // Each round writes its own part of shared memory, so one barrier a round is enough.
        if (threadIdx.x >= half && threadIdx.x < 2 * half) totals[threadIdx.x] = total;
        __syncthreads();
        if (threadIdx.x < half) total += totals[threadIdx.x + half];
    }
    if (live && threadIdx.x < lanes)
        sums.out[column] = T(accumulate ? sums.out[column] + total : total);
}

template <class T>
__global__ void __launch_bounds__(SUM_THREADS)
finish_pass(ColumnSums<T> dW, ColumnSums<T> db, ColumnSums<double> value, Size accumulate) {
    const Size block = blockIdx.x;
    if (block < dW.blocks) sum_columns(dW, block, accumulate);
    else if (block < dW.blocks + db.blocks) sum_columns(db, block - dW.blocks, accumulate);
    else sum_columns(value, 0, accumulate);
}
