// Runs a grid on one CPU thread: blocks one after another, each CUDA thread as a fiber.
//
// A warp runs until its lanes reach a barrier, and a lane until it needs its warp, so threads are
// as far out of step as CUDA allows. A launch can also run everything in reverse order.
#include "runtime.h"

#include <cstdio>
#include <cstring>
#include <deque>

#include "fiber.h"
#include "guards.h"
#include "tensor_cores.h"

Dimensions threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// Field for field, `Launch` in compiler.py.
struct Launch {
    void (*entry)(void**);
    void** arguments;
    const Extent* extents;
    long extent_count, blocks_x, blocks_y, threads, shared_bytes, reverse, guarded, last_only;
    long kept_bits;
};

namespace {

constexpr int MAX_THREADS = 1024, MAX_SHARED = 256 << 10, STACK_BYTES = (64 << 10) + 320;

enum State { RUNNING, MEETING, AT_BARRIER, FINISHED };

struct Copy {
    void* to;
    const void* from;
    int size;
    long group;
};

struct Thread {
    Fiber fiber;
    State state;
    Meeting meeting;
    long meetings, groups;
    std::deque<Copy> copies;
};

alignas(128) char shared_bytes[MAX_SHARED];
alignas(128) char stacks[MAX_THREADS][STACK_BYTES];  // an odd size spreads them over the cache
Thread threads[MAX_THREADS];
Post posts[MAX_THREADS / 32][2][32];  // two sets, so that a fast lane cannot overwrite one in use
Fiber scheduler;
const Launch* launch;
Guards guards;
char failure[300];

Thread& self() { return threads[threadIdx.x]; }

void pause(State state) {
    self().state = state;
    switch_fiber(self().fiber, scheduler);
}

void run_thread() {
    launch->entry(launch->arguments);
    if (!self().copies.empty()) fail("a thread ended with copies still on their way");
    pause(FINISHED);
}

long in_order(long i, long count) { return launch->reverse ? count - 1 - i : i; }

bool report(const char* why) {
    snprintf(failure, sizeof failure, "%s (block %u, %u; thread %u)", why, blockIdx.x, blockIdx.y,
             threadIdx.x);
    return false;
}

// Until the warp's lanes have all reached a barrier or finished.
bool run_warp(int warp) {
    Thread* lanes = threads + 32 * warp;
    while (lanes[0].state != FINISHED) {
        for (int i = 0; i < 32; ++i) {
            threadIdx.x = 32 * warp + in_order(i, 32);
            switch_fiber(scheduler, self().fiber);
            if (*failure) return false;
        }
        for (int i = 1; i < 32; ++i)
            if (lanes[i].state != lanes[0].state ||
                (lanes[0].state == MEETING && lanes[i].meeting != lanes[0].meeting))
                return report("deadlock: the lanes of a warp wait for different things");
        if (lanes[0].state != MEETING) break;
        if (lanes[0].meeting == SYNC_WARP) guards.warp_synchronised(warp);
    }
    return true;
}

bool run_block() {
    const int warps = launch->threads / 32;
    memset(shared_bytes, 0xff, launch->shared_bytes);  // NaN in every floating-point type
    for (int i = 0; i < launch->threads; ++i) {
        threads[i].state = RUNNING;
        threads[i].meetings = threads[i].groups = 0;
        threads[i].copies.clear();
        start_fiber(threads[i].fiber, stacks[i], STACK_BYTES, run_thread);
    }
    do {
        guards.block_synchronised();
        for (int i = 0; i < warps; ++i)
            if (!run_warp(in_order(i, warps))) return false;
        for (int warp = 1; warp < warps; ++warp)
            if (threads[32 * warp].state != threads[0].state)
                return report("deadlock: a warp ended while another waits at a barrier");
    } while (threads[0].state != FINISHED);
    return true;
}

}  // namespace

char* shared = shared_bytes;

void fail(const char* why) {
    report(why);
    pause(FINISHED);
    __builtin_unreachable();
}

const Post* meet(Meeting kind, const void* offer, int size) {
    Post* set = posts[threadIdx.x / 32][self().meetings++ % 2];
    char* post = set[threadIdx.x % 32].bytes;
    if (size == 4) memcpy(post, offer, 4);  // the usual case, without a call
    else if (size) memcpy(post, offer, size);
    self().meeting = kind;
    pause(MEETING);
    return set;
}

// The first lane to go on works out the whole product.
void multiply_blocks(const Operands& own, bool halves, float* result) {
    static float products[MAX_THREADS / 32][32][4];
    const Post* offers = meet(MMA, &own, sizeof own);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    if (lane == in_order(0, 32))
        TensorCore{(int)launch->kept_bits}.mma((const Operands*)offers, halves, products[warp]);
    memcpy(result, products[warp][lane], sizeof products[warp][lane]);
}

void barrier() { pause(AT_BARRIER); }

void touch(const void* address, long size, int alignment, bool writes) {
    const char* at = (const char*)address;
    if (!launch || !launch->guarded || (at >= stacks[0] && at < stacks[0] + sizeof stacks)) return;
    if (const char* why = guards.check(at, size, alignment, writes, threadIdx.x)) fail(why);
}

// The destination is poisoned at once and filled as late as possible: at the wait.
void start_copy(void* to, const void* from, int size) {
    if ((long)to % size || (long)from % size) fail("a misaligned asynchronous copy");
    if (to < shared || (char*)to + size > shared + launch->shared_bytes)
        fail("an asynchronous copy out of bounds of shared memory");
    if (from) touch(from, size, size, false);
    touch(to, size, size, true);
    memset(to, 0xff, size);
    self().copies.push_back({to, from, size, self().groups});
}

void commit_copies() { ++self().groups; }

void await_copies(int pending) {
    auto& copies = self().copies;
    for (; !copies.empty() && copies.front().group < self().groups - pending; copies.pop_front()) {
        touch(copies.front().to, copies.front().size, 1, true);
        const Copy& copy = copies.front();
        if (copy.from) memcpy(copy.to, copy.from, copy.size);
        else memset(copy.to, 0, copy.size);
    }
}

// out (m×n) = A (m×k) B (k×n), all in row order, as cuBLAS would sum 16-bit values.
extern "C" void tensor_gemm(const float* A, const float* B, float* out, long m, long n, long k,
                            long kept_bits) {
    for (long i = 0; i < m; ++i)
        for (long j = 0; j < n; j += COLUMNS) {
            const int width = n - j < COLUMNS ? n - j : COLUMNS;
            float sums[COLUMNS] = {};
            for (long first = 0; first < k; first += DEPTH) {
                float a[DEPTH] = {}, b[DEPTH][COLUMNS] = {};
                for (int e = 0; e < DEPTH && first + e < k; ++e) {
                    a[e] = A[i * k + first + e];
                    memcpy(b[e], B + (first + e) * n + j, width * sizeof(float));
                }
                TensorCore{(int)kept_bits}.add(a, b, sums);
            }
            memcpy(out + i * n + j, sums, width * sizeof(float));
        }
}

// Returns null, or what went wrong.
extern "C" const char* run_grid(const Launch* given) {
    launch = given;
    *failure = 0;
    if (given->guarded)
        guards.begin((void*)given->entry, given->extents, given->extent_count, shared,
                     given->shared_bytes);
    blockDim = {(unsigned)given->threads, 1, 1};
    gridDim = {(unsigned)given->blocks_x, (unsigned)given->blocks_y, 1};
    const long blocks = given->blocks_x * given->blocks_y;
    for (long i = 0; i < (given->last_only ? 1 : blocks); ++i) {
        const long block = given->last_only ? blocks - 1 : in_order(i, blocks);
        blockIdx = {(unsigned)(block % given->blocks_x), (unsigned)(block / given->blocks_x), 0};
        if (!run_block()) break;
    }
    launch = nullptr;
    return *failure ? failure : nullptr;
}

}  // namespace emulator

// A guarded kernel is compiled with -fsanitize=thread, which calls these before every access, and
// is linked to them instead of the sanitizer's library.
#define HOOKS(SIZE)                                                                               \
    void __tsan_read##SIZE(void* at) { emulator::touch(at, SIZE, SIZE, false); }                  \
    void __tsan_write##SIZE(void* at) { emulator::touch(at, SIZE, SIZE, true); }                  \
    void __tsan_unaligned_read##SIZE(void* at) { emulator::touch(at, SIZE, 1, false); }           \
    void __tsan_unaligned_write##SIZE(void* at) { emulator::touch(at, SIZE, 1, true); }

extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* at, long size) { emulator::touch(at, size, 1, false); }
void __tsan_write_range(void* at, long size) { emulator::touch(at, size, 1, true); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
}
