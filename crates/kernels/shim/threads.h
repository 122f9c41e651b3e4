// A GPU's threads on the host: what the stand-in driver and the kernels that it loads share.
#pragma once
#include <cstddef>

struct Dimensions {
    unsigned x, y, z;
};

extern Dimensions threadIdx, blockIdx, blockDim, gridDim;

// Waits for every thread of the block that has not returned.
void __syncthreads();

namespace shim {

struct Kernel {
    int parameters;
    // Of each, in bytes.
    const size_t* sizes;
    void (*run)(void** arguments);
};

// Runs a grid, one block after another.
void run_grid(const Kernel& kernel, Dimensions grid, unsigned threads, size_t shared_bytes, void** arguments);

void* shared_memory();
// Stops the process unless these bytes are in the block's dynamic shared memory.
void require_shared(const void* address, size_t bytes);

struct alignas(16) Offer {
    char bytes[32];
};

// Waits for all 32 lanes of the warp, and gives what each of them offered.
const Offer* exchange(const void* own, size_t bytes);

// The copy happens only once the thread waits for it; until then its destination holds NaNs.
void start_copy(void* to, const void* from);
void finish_copies();

[[noreturn]] void fail(const char* why);

}  // namespace shim
