// The hinge's gradient without a product, in O(nd): a violating row is added to its rival's
// gradient and taken from its own class's.
//
// `choices` are those of `choice_of`. A warp owns `group` classes, at most 32, 32·WIDTH columns and
// a `slice` of the rows, and so a part of dW[slice] and of db[slice] that no other warp touches. It
// lists the rows that name one of its classes until the list is full, and then sums them class by
// class. So nothing is sorted, there are no atomics, and the order is fixed.
#include "gathers.cuh"
#include "teams.cuh"

constexpr int GATHER_WARPS = 4, LIST = 1024;  // as in plan/gather.py

// Adds the `entry` of each lane that `wants` to the list, in the order of the lanes.
template <class Entry>
__device__ inline void append(Entry* list, int& count, bool wants, int entry) {
    const unsigned votes = __ballot_sync(WHOLE_WARP, wants);
    if (wants) list[count + __popc(votes & ((1u << threadIdx.x % 32) - 1))] = Entry(entry);
    count += __popc(votes);
}

template <class Stored, class T, int WIDTH>
__global__ void __launch_bounds__(32 * GATHER_WARPS, 4)
gather_rows(const Stored* __restrict__ X, Size stride, Size n, Size d, Size K,
            const Size* __restrict__ choices, const T* __restrict__ weights, Size group, Size slice,
            T* dW, T* db) {
    constexpr int SCANS = 4;  // loads of choices in flight
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    // An entry is a row of the slice, a class of the group, and whether that is the row's own.
    int* list = (int*)shared_memory() + warp * LIST;
    short* picked = (short*)(shared_memory() + GATHER_WARPS * LIST * sizeof(int)) + warp * LIST;

    // Neighbouring warps take the same classes' next columns, so that they share their scans in L1.
    const Size tiles = (d - 1) / (32 * WIDTH) + 1, item = (Size)blockIdx.x * GATHER_WARPS + warp;
    const Size first_class = item / tiles * group, column = (item % tiles * 32 + lane) * WIDTH;
    if (first_class >= K) return;
    const unsigned classes = (unsigned)smaller(group, K - first_class);
    const Size first_row = blockIdx.y * slice, first_sum = blockIdx.y * K + first_class;
    const int rows = (int)smaller(slice, n - first_row);
    // A lane past the last column reads the first, and stores nothing.
    X += first_row * stride + (column < d ? column : 0);

    for (int scanned = 0; scanned < rows;) {
        const bool adds = scanned > 0;
        int count = 0;
        for (; scanned < rows && count <= LIST - 64 * SCANS; scanned += 32 * SCANS) {
            Size loaded[SCANS];
#pragma unroll
            for (int j = 0; j < SCANS; ++j) {
                const int row = scanned + 32 * j + lane;
                loaded[j] = row < rows ? choices[first_row + row] : -1;
            }
#pragma unroll
            for (int j = 0; j < 2 * SCANS; ++j) {
                const unsigned k = (unsigned)(loaded[j / 2] >> j % 2 * 32) - (unsigned)first_class;
                const int row = scanned + j / 2 * 32 + lane;
                append(list, count, k < classes, row << 6 | k << 1 | j % 2);
            }
        }
        for (int k = 0; k < classes; ++k) {
            __syncwarp();  // the list is written, and the last class's picks are read
            int picks = 0;
            for (int e = lane; e - lane < count; e += 32)
                append(picked, picks, e < count && (list[e] >> 1 & 31) == k, e);
            __syncwarp();
            if (adds && !picks) continue;

            const auto factor = [&](int pick) {
                const int entry = list[picked[pick]];
                const T weight = weights ? weights[first_row + (entry >> 6)] : T(1);
                return entry & 1 ? -weight : weight;
            };
            RunningSum<T> sums[WIDTH];
            add_terms<Stored, 8>(sums, 0, picks, 1, factor,
                                 [&](int pick) { return X + (list[picked[pick]] >> 6) * stride; });
            if (column < d) {
                using Run = Packet<T, WIDTH>;
                Run& out = *(Run*)(dW + (first_sum + k) * d + column);
                Run run = adds ? out : Run{};
#pragma unroll
                for (int c = 0; c < WIDTH; ++c) run.at[c] += sums[c].total;
                out = run;
            }
            if (item % tiles == 0) {
                T sum = 0;
                for (int pick = lane; pick < picks; pick += 32) sum += factor(pick);
                sum = team_sum(WarpTeam<32>(), sum);
                if (lane == 0) deposit(db + first_sum + k, sum, adds);
            }
        }
        __syncwarp();  // before the list is filled again
    }
}
