// A product of X with weights or slopes, a tile at a time, on tensor cores (sm_80).
//
// X is split into parts as it leaves shared memory, so it is never copied. The other operand, B, is
// split beforehand: each of its rows is PARTS parts side by side, padded to 8 values with zeros.
//   scores    the outer index is X's rows and the inner one its features; B has a row a class;
//   ADJOINT   the outer index is the features and the inner one the rows; B has X's rows.
// A warp owns 16·MT of the outer index and 8·CT classes, as MT×CT blocks of mma accumulators. A
// block may have any number of warps. It streams the inner index DEPTH at a time through a ring of
// STAGES rooms, which runs on into its next tile while this one is finished. Each room holds B's
// part and then every warp's part of X; plan/tiles.py mirrors the layout.
#pragma once
#include "fragments.cuh"

// Where a tile starts in X and in B, and how much of each index is left from there.
template <class Stored, class Short>
struct Tile {
    const Stored* x;
    const Short* b;
    int outer, inner, classes;
};

template <bool ADJOINT, class Stored_, class Short_, int PARTS_, int MT_, int CT_, int DEPTH,
          int COPY_BYTES, int STAGES>
struct Tiles {
    using Stored = Stored_;
    using Short = Short_;
    static constexpr bool IS_ADJOINT = ADJOINT;
    static constexpr int PARTS = PARTS_, MT = MT_, CT = CT_;
    static constexpr int OUTER = 16 * MT, CLASSES = (CT + 1) / 2 * 16;
    static constexpr int X_ROWS = ADJOINT ? DEPTH : OUTER, X_COLUMNS = ADJOINT ? OUTER : DEPTH;
    static constexpr int B_ROWS = ADJOINT ? DEPTH : CLASSES, B_COLUMNS = ADJOINT ? CLASSES : DEPTH;
    // The pitches keep the rows of a fragment in different banks.
    static constexpr int X_PITCH = X_COLUMNS + (ADJOINT && sizeof(Stored) == 4 ? 4 : 8);
    static constexpr int B_PITCH = PARTS * B_COLUMNS + 8;
    static constexpr int X_BYTES = X_ROWS * X_PITCH * sizeof(Stored);
    static constexpr int B_BYTES = B_ROWS * B_PITCH * 2;
    using Sums = float[MT][CT][4];

    char* rooms;
    Size stride;   // between the rows of X
    Size spacing;  // between the parts of B

    __device__ Short* b_in(int stage) const {
        return (Short*)(rooms + stage * (B_BYTES + blockDim.x / 32 * X_BYTES));
    }

    __device__ Stored* x_in(int stage) const {
        return (Stored*)((char*)b_in(stage) + B_BYTES + threadIdx.x / 32 * X_BYTES);
    }

    // Starts to copy the inner indices from `done` on. What does not exist becomes zero.
    __device__ void copy(const Tile<Stored, Short>& tile, int done, int stage) const {
        constexpr int PACKET = COPY_BYTES / sizeof(Stored), ACROSS = X_COLUMNS / PACKET;
        constexpr int DOWN = 32 / ACROSS;  // rows copied at once; a lane keeps to one column
        const int inner = tile.inner - done, first = threadIdx.x / 32 * OUTER;
        const int row = threadIdx.x % 32 / ACROSS, column = threadIdx.x % ACROSS * PACKET;
        const bool in_row = column < (ADJOINT ? tile.outer - first : inner);
        const int rows = in_row ? (ADJOINT ? inner : tile.outer - first) - row : 0;
        const Stored* from = tile.x + ((ADJOINT ? done : first) + row) * stride + column;
        from += ADJOINT ? first : done;
        Stored* to = x_in(stage) + row * X_PITCH + column;
#pragma unroll 8
        for (int r = 0; r < X_ROWS; r += DOWN, from += DOWN * stride)
            copy_async_or_zeros<COPY_BYTES>(to + r * X_PITCH, from, r < rows);

        constexpr unsigned RUNS = B_COLUMNS / 8;
        const Short* b = tile.b + (ADJOINT ? done * PARTS * spacing : done);
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < B_ROWS * PARTS * RUNS; i += blockDim.x) {
            const int line = i / RUNS, r = i / (RUNS * PARTS), c = i % RUNS * 8;
            const bool exists = (ADJOINT ? r : c) < inner && (ADJOINT ? c : r) < tile.classes;
            copy_async_or_zeros<16>(b_in(stage) + 8 * (i + r), b + line * spacing + c, exists);
        }
    }

    __device__ void multiply(Sums& sums, int stage, int classes) const {
        using X = Fragment<Stored, Short>;
        // X in one part takes a whole room into each zeroed block, which saves additions.
        constexpr int STEPS = X::PARTS == 1 ? DEPTH / 16 : 1;
        const int lane = threadIdx.x % 32, inner = lane & 8, other = (lane & 16) / 2;
        const Short* b = b_in(stage) + (lane % 8 + (ADJOINT ? inner : other)) * B_PITCH;
        b += ADJOINT ? other : inner;
        constexpr int X_INNER = ADJOINT ? X_PITCH : 1, X_OUTER = ADJOINT ? 1 : X_PITCH;
        constexpr int B_INNER = ADJOINT ? B_PITCH : 1, B_CLASS = ADJOINT ? 1 : B_PITCH;
#pragma unroll 1
        for (int done = 0; done < DEPTH; done += 16 * STEPS) {
            X x[STEPS][MT];
#pragma unroll
            for (int s = 0; s < STEPS; ++s)
#pragma unroll
                for (int m = 0; m < MT; ++m) {
                    const int at = (done + 16 * s) * X_INNER + 16 * m * X_OUTER;
                    x[s][m].template load<ADJOINT>(x_in(stage) + at, X_PITCH, lane);
                }
#pragma unroll
            for (int c = 0; c < CT; c += 2) {
                // As well as work, this saves registers: ptxas would start more blocks than fit.
                if (c && c % 4 == 0 && 8 * c >= classes) break;
                float blocks[2][MT][4] = {};
#pragma unroll
                for (int s = 0; s < STEPS; ++s) {
                    Factor<PARTS> factors[2];
#pragma unroll
                    for (int part = 0; part < PARTS; ++part) {
                        unsigned words[4];
                        const int at = (done + 16 * s) * B_INNER + 8 * c * B_CLASS;
                        load_matrices<ADJOINT>(words, b + at + part * B_COLUMNS);
#pragma unroll
                        for (int h = 0; h < 2; ++h) {
                            factors[h].front[part] = words[2 * h];
                            factors[h].back[part] = words[2 * h + 1];
                        }
                    }
#pragma unroll
                    for (int j = 0; j < 2 * MT; ++j)
                        if (c + j / MT < CT)
                            x[s][j % MT].multiply(blocks[j / MT][j % MT], factors[j / MT]);
                }
#pragma unroll
                for (int j = 0; j < 2 * MT; ++j)
                    if (c + j / MT < CT)
                        add_block(sums[j % MT][c + j / MT], blocks[j / MT][j % MT]);
            }
        }
    }

    // For each of this block's tiles: begin(number, sums), the product, and end(number, sums).
    // `describe(number)` gives a `Tile`, and none is longer than `inner`.
    template <class Describe, class Begin, class End>
    __device__ void run(int tiles, int inner, Describe describe, Begin begin, End end) const {
        const int steps = (inner - 1) / DEPTH + 1;
        int fetched = blockIdx.x, fetched_steps = 0;
        Tile<Stored, Short> next = describe(fetched);
        const auto fetch = [&](int stage) {
            if (fetched < tiles) copy(next, fetched_steps * DEPTH, stage);
            commit_copies();
            if (++fetched_steps == steps) {
                fetched_steps = 0;
                next = describe(fetched += gridDim.x);
            }
        };
#pragma unroll 1
        for (int stage = 0; stage < STAGES - 1; ++stage) fetch(stage);

#pragma unroll 1
        for (int tile = blockIdx.x, stage = 0; tile < tiles; tile += gridDim.x) {
            const int classes = describe(tile).classes;
            Sums sums = {};
            begin(tile, sums);
#pragma unroll 1
            for (int step = 0; step < steps; ++step) {
                // This step's copies have landed, and no warp still reads the room that is refilled.
                await_copies<STAGES - 2>();
                __syncthreads();
                fetch((stage ? stage : STAGES) - 1);
                multiply(sums, stage, classes);
                stage = stage + 1 < STAGES ? stage + 1 : 0;
            }
            end(tile, sums);
        }
    }
};
