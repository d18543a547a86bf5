// What emulated kernels and the scheduler in runtime.cpp know of each other.
#pragma once

struct Dimensions {
    unsigned x, y, z;
};

extern Dimensions threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int POST_BYTES = 40;  // the most that a lane offers its warp at once

struct Post {
    alignas(8) char bytes[POST_BYTES];
};

extern char* shared;

// Offers `size` bytes to the warp, waits for all its lanes, and returns their 32 posts. Lanes must
// agree on `kind`. It orders memory only if `kind` is SYNC_WARP.
enum Meeting { SYNC_WARP, SHUFFLE, VOTE, LOAD_MATRICES, MMA };
const Post* meet(Meeting kind, const void* offer, int size);

// One lane's registers for a 16×8×16 mma.
struct Operands {
    unsigned a[4], b[2];
    float c[4];
};

void multiply_blocks(const Operands& own, bool halves, float* result);
void barrier();
void start_copy(void* to, const void* from, int size);  // zeros if `from` is null
void commit_copies();
void await_copies(int pending);
void touch(const void* address, long size, int alignment, bool writes);
[[noreturn]] void fail(const char* why);

}  // namespace emulator
