// Checks each memory access of a guarded launch: bounds, alignment, and races in shared memory.
#pragma once
#include <dlfcn.h>

#include <vector>

#include "runtime.h"

namespace emulator {

struct Extent {
    const char *begin, *end;
};

class Guards {
    // An access, stamped with how many synchronisations had been passed.
    struct Access {
        long block_epoch = -1, warp_epoch = 0;
        int thread = 0;
    };

    // One for each two bytes, the size of the smallest value. `other_*` is a read since the last
    // barrier by another lane of the last reader's warp, and by another warp.
    struct History {
        Access write, read, other_lane, other_warp;
    };

    std::vector<Extent> extents;
    std::vector<History> histories;
    Extent shared;
    void* module;
    long block_epoch = 0, warp_epochs[32] = {};

    static void* module_of(const void* address) {
        Dl_info info;
        return dladdr(address, &info) ? info.dli_fbase : nullptr;
    }

    bool unordered(const Access& earlier, int thread) const {
        if (earlier.block_epoch != block_epoch || earlier.thread == thread) return false;
        return earlier.thread / 32 != thread / 32 || earlier.warp_epoch == warp_epochs[thread / 32];
    }

    const char* check_order(History& history, bool writes, int thread) {
        const Access now = {block_epoch, warp_epochs[thread / 32], thread};
        if (unordered(history.write, thread)) return "a race in shared memory after a write";
        if (writes) {
            for (const Access& read : {history.read, history.other_lane, history.other_warp})
                if (unordered(read, thread)) return "a race in shared memory after a read";
            history.write = now;
        } else {
            if (history.read.thread / 32 != thread / 32) history.other_warp = history.read;
            else if (history.read.thread != thread) history.other_lane = history.read;
            history.read = now;
        }
        return nullptr;
    }

public:
    void begin(void* entry, const Extent* arrays, long count, const char* base, long bytes) {
        extents.assign(arrays, arrays + count);
        for (const Dimensions* index : {&threadIdx, &blockIdx, &blockDim, &gridDim})
            extents.push_back({(const char*)index, (const char*)(index + 1)});
        shared = {base, base + bytes};
        histories.resize(bytes / 2 + 1);
        module = module_of(entry);
    }

    void block_synchronised() { ++block_epoch; }
    void warp_synchronised(int warp) { ++warp_epochs[warp]; }

    // Null if the access is sound.
    const char* check(const char* at, long size, int alignment, bool writes, int thread) {
        const auto within = [&](Extent e) { return at >= e.begin && at + size <= e.end; };
        if (within(shared)) {
            for (long i = at - shared.begin; i < at + size - shared.begin; i += 2)
                if (const char* why = check_order(histories[i / 2], writes, thread)) return why;
            return (long)at % alignment ? "a misaligned access to shared memory" : nullptr;
        }
        for (const Extent& extent : extents)
            if (within(extent)) return (long)at % alignment ? "a misaligned access" : nullptr;
        if (!writes && module_of(at) == module) return nullptr;  // the kernel's own constants
        return writes ? "a write out of bounds" : "a read out of bounds";
    }
};

}  // namespace emulator
