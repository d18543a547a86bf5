// A sparse matrix times a dense one: out[s] = Σ values[e]·D[indices[e]] over the entries e of
// segment s, which are offsets[s] ≤ e < offsets[s + 1]. It gives
//   sparse scores        a segment is a row of X, and D is W, feature-major;
//   the sparse adjoint   a segment is a column of X, and D is the slopes.
//
// A team of column_lanes × entry_lanes threads, within a warp, takes one segment and
// column_lanes·WIDTH columns. So that a frequent feature does not hold up the card, the
// entries are also cut at every multiple of `piece` (0 for never). A first launch, with `pieces`
// set, sums from each cut to the end of its piece or segment. The second adds those to each
// segment's own head. The order is fixed and there are no atomics.
#include "gathers.cuh"

// The last segment that starts at or before `entry`.
template <class Index>
__device__ inline Size segment_of(const Index* offsets, Size segments, Size entry) {
    Size low = 0, high = segments;
    while (high - low > 1) {
        const Size middle = (low + high) / 2;
        if (offsets[middle] <= entry) low = middle;
        else high = middle;
    }
    return low;
}

// With `places`, segment s is added to out[places[s]]; without, it is written to out[s].
template <class Index, class Value, class T, int WIDTH>
__global__ void __launch_bounds__(256, 4)
segment_sums(const Index* __restrict__ offsets, Size segments, const Index* __restrict__ indices,
             const Value* __restrict__ values, Size squared, const T* __restrict__ D,
             Size stride, Size columns, Size column_lanes, Size entry_lanes, Size piece,
             Size pieces, T* partials, const Index* __restrict__ places, T* out) {
    const unsigned width = column_lanes, depth = entry_lanes, team = width * depth;
    const int entry_lane = threadIdx.x % team / width;
    // Neighbouring blocks take the same segments' next columns, so that they read adjacent memory.
    const unsigned tiles = ((unsigned)columns + width * WIDTH - 1) / (width * WIDTH);
    const unsigned column = (blockIdx.x % tiles * width + threadIdx.x % width) * WIDTH;
    const Size item = (Size)(blockIdx.x / tiles) * (256 / team) + threadIdx.x / team;
    const bool live = item < (pieces ? pieces : segments) && column < columns;

    Size first = 0, last = 0, first_piece = 0, last_piece = 0;
    if (live && pieces) {
        const Size cut = item * piece, segment = segment_of(offsets, segments, cut);
        first = cut;
        last = offsets[segment] < cut ? smaller<Size>(offsets[segment + 1], cut + piece) : cut;
    } else if (live) {
        first = offsets[item];
        last = offsets[item + 1];
        if (piece) {
            const int shift = __popc((unsigned)piece - 1);  // a power of two
            first_piece = (first >> shift) + 1;
            last_piece = (last + piece - 1) >> shift;
            last = smaller(last, first_piece * piece);
        }
    }

    RunningSum<T> sums[WIDTH];
    indices += first;
    values += first;
    D += column;
    const auto value = [&](int e) {
        const T x = T(widen(values[e]));
        return squared ? x * x : x;
    };
    add_terms<T, 4>(sums, entry_lane, (int)(last - first), depth, value,
                    [&](int e) { return D + indices[e] * stride; });
    add_terms<T, 4>(sums, entry_lane, (int)(last_piece - first_piece), depth,
                    [](int) { return T(1); },
                    [&](int p) { return partials + (first_piece + p) * columns + column; });

    Packet<T, WIDTH> result;
#pragma unroll
    for (int c = 0; c < WIDTH; ++c) result.at[c] = sums[c].total;
    for (unsigned distance = width; distance < team; distance *= 2)
#pragma unroll
        for (int c = 0; c < WIDTH; ++c)
            result.at[c] += __shfl_xor_sync(WHOLE_WARP, result.at[c], distance);
    if (!live || entry_lane) return;

    const bool adds = places && !pieces;
    T* row = (pieces ? partials : out) + (adds ? places[item] : item) * columns;
    Packet<T, WIDTH>& place = *(Packet<T, WIDTH>*)(row + column);
    if (adds) {
        const Packet<T, WIDTH> before = place;
#pragma unroll
        for (int c = 0; c < WIDTH; ++c) result.at[c] += before.at[c];
    }
    place = result;
}
