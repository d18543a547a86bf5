// A row of scores in the registers of its team, and how its slopes leave them.
#pragma once
#include "rows.cuh"

// The team's members take runs of WIDTH classes in turn. Only a member's last run may lie past the
// end of the row, so only that one is tested.
template <class T, class Team, int SLOTS, int WIDTH = 1, bool CHOOSES = false>
struct RegisterRow : RowState<T, Team, CHOOSES> {
    static constexpr bool IN_REGISTERS = true;
    int classes;
    T slots[SLOTS];

    __device__ RegisterRow(int member, int classes) : classes(classes) {
        this->first = member * WIDTH;
    }

    static __device__ constexpr int class_in(int slot) {
        return slot / WIDTH * WIDTH * Team::SIZE + slot % WIDTH;
    }

    __device__ bool holds(int slot) const {
        return slot < SLOTS - WIDTH || class_in(slot) + this->first < classes;
    }

    template <class F>
    __device__ void read(F f) const {
#pragma unroll
        for (int j = 0; j < SLOTS; ++j)
            if (holds(j)) f(class_in(j), slots[j]);
    }

    __device__ T at(int wanted) const {
        T score = 0;
        read([&](int k, T s) { score = k == wanted ? s : score; });
        return team_sum(this->team, score);
    }

    template <class F>
    __device__ void write(F f, T scale = 1) {
        scale *= this->weight;
#pragma unroll
        for (int j = 0; j < SLOTS; ++j)
            slots[j] = holds(j) ? f(class_in(j), slots[j]) * scale : T(0);
    }

    __device__ void clear() {
#pragma unroll
        for (int j = 0; j < SLOTS; ++j) slots[j] = 0;
    }

    __device__ void amend(int k, T slope) {
#pragma unroll
        for (int j = 0; j < SLOTS; ++j)
            slots[j] = class_in(j) == k ? slope * this->weight : slots[j];
    }
};

// How a row's slopes become one bfloat16 part.
struct Dither {
    unsigned noise;
    // Whether db is to sum the slopes as rounded. It is then less exact, but the rounding cancels
    // from dW - db·centreᵀ, which is what a solver uses.
    bool centring;

    // Leaves in `slope` what db is to sum.
    __device__ float round(float& slope) const {
        const float rounded = dithered<BFloat>(slope, noise);
        slope = centring ? rounded : slope;
        return rounded;
    }
};

template <class T>
__device__ inline Dither dither_for(const Targets<T>& targets, Size row) {
    return {dither_of(row), targets.centring != 0};
}

// Stores WIDTH adjacent slopes as they are if PARTS is 0, else as bfloat16 parts `spacing` apart.
template <int PARTS, int WIDTH, class T, class Out>
__device__ inline void store_slopes(Out* to, int spacing, T* slopes, Dither dither) {
    if constexpr (PARTS == 0) {
        Packet<T, WIDTH> packet;
#pragma unroll
        for (int c = 0; c < WIDTH; ++c) packet.at[c] = slopes[c];
        *(Packet<T, WIDTH>*)to = packet;
    } else {
        using Words = Packet<unsigned, (WIDTH + 1) / 2>;
        Words parts[PARTS];
#pragma unroll
        for (int c = 0; c < WIDTH; c += 2) {
            if constexpr (PARTS == 1) {
                const float first = dither.round(slopes[c]);
                const float second = WIDTH > 1 ? dither.round(slopes[c + 1]) : 0;
                parts[0].at[c / 2] = upper_halves(first, second);
            } else {
                const auto words = split_pair<PARTS>(slopes[c], slopes[c + (WIDTH > 1)]);
#pragma unroll
                for (int part = 0; part < PARTS; ++part) parts[part].at[c / 2] = words.at[part];
            }
        }
#pragma unroll
        for (int part = 0; part < PARTS; ++part) {
            if constexpr (WIDTH == 1) to[part * spacing] = {(unsigned short)parts[part].at[0]};
            else *(Words*)(to + part * spacing) = parts[part];
        }
    }
}

// Field for field, `row_outputs` in launch.py: where a kernel that evaluates rows leaves them.
template <class T, class Out>
struct RowOutputs {
    Out* out;        // slopes, n × max(PARTS, 1) × spacing; or if Out is Size, n choices
    T* values;       // each row's loss; or in a pass, null
    T* bias_sums;    // in a pass that writes slopes, each block's part of db
    double* totals;  // in a pass, each block's part of the loss
    Size spacing;
    Size first_row;  // of this chunk, so that each chunk is dithered differently
};

// Asks L2 for a row that a team of `lanes` will need later.
template <class T>
__device__ inline void prefetch_row(const T* row, int classes, int member, int lanes) {
    constexpr int LINE = 128 / sizeof(T);
#pragma unroll 1
    for (int k = member * LINE; k < classes; k += lanes * LINE) prefetch(row + k);
}
