// Each thread of a block is a fiber. A warp runs as far as it can before the next one starts, and every other
// block takes its warps in reverse, so a missing barrier gives a wrong result and not a lucky one.
#include "threads.h"

#include <setjmp.h>
#include <ucontext.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

Dimensions threadIdx, blockIdx, blockDim, gridDim;

namespace shim {
namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 64 << 10, COPY_BYTES = 16;

enum class State { Running, AtExchange, AtBarrier, Returned };

struct Fiber {
    bool started;
    jmp_buf place;
    State state;
    unsigned exchanges;
    std::vector<std::pair<void*, const void*>> copies;
};

Fiber fibers[MOST_THREADS];
jmp_buf scheduler;
const Kernel* kernel;
void** arguments;
std::vector<Offer> shared;
size_t shared_bytes;
// Two sets, since a lane may offer again before its neighbours have read.
Offer offers[2][WARP];

Fiber& current() { return fibers[threadIdx.x]; }

// swapcontext would make a system call at every switch.
void pause(State state) {
    current().state = state;
    if (!_setjmp(current().place)) _longjmp(scheduler, 1);
}

void serve() {
    for (;;) {
        kernel->run(arguments);
        current().copies.clear();
        pause(State::Returned);
    }
}

__attribute__((noinline)) void resume(unsigned thread) {
    threadIdx = {thread, 0, 0};
    if (_setjmp(scheduler)) return;
    if (std::exchange(current().started, true)) _longjmp(current().place, 1);
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&start, serve, 0);
    setcontext(&start);
}

// Runs a warp up to the next barrier. Says whether any lane waits there.
bool run_warp(unsigned first) {
    for (;;) {
        unsigned exchanging = 0, waiting = 0;
        for (unsigned thread = first; thread < first + WARP; thread++) {
            if (fibers[thread].state != State::Returned) resume(thread);
            exchanging += fibers[thread].state == State::AtExchange;
            waiting += fibers[thread].state == State::AtBarrier;
        }
        if (exchanging == 0) return waiting > 0;
        if (exchanging < WARP) fail("only some lanes of a warp came to an operation of the whole warp");
    }
}

void run_block(bool reversed) {
    if (!shared.empty()) memset(shared.data(), 0xff, shared.size() * sizeof(Offer));
    for (unsigned thread = 0; thread < blockDim.x; thread++) {
        fibers[thread].state = State::Running;
        fibers[thread].exchanges = 0;
    }
    for (bool waiting = true; std::exchange(waiting, false);)
        for (unsigned first = 0; first < blockDim.x; first += WARP)
            waiting |= run_warp(reversed ? blockDim.x - WARP - first : first);
    auto bytes = reinterpret_cast<const unsigned char*>(shared.data());
    for (size_t index = shared_bytes; index < shared.size() * sizeof(Offer); index++)
        if (bytes[index] != 0xff) fail("a block wrote past its shared memory");
}

}  // namespace

void run_grid(const Kernel& launched, Dimensions grid, unsigned threads, size_t bytes, void** given) {
    if (threads % WARP != 0) fail("a block is not made of whole warps");
    kernel = &launched, arguments = given, gridDim = grid, blockDim = {threads, 1, 1}, shared_bytes = bytes;
    // As much again, to catch writes past the end.
    shared.resize(2 * bytes / sizeof(Offer));
    for (unsigned y = 0; y < grid.y; y++) {
        for (unsigned x = 0; x < grid.x; x++) {
            blockIdx = {x, y, 0};
            run_block((x + y) % 2);
        }
    }
}

void* shared_memory() { return shared.data(); }

void require_shared(const void* address, size_t bytes) {
    size_t offset = uintptr_t(address) - uintptr_t(shared.data());
    if (offset % bytes != 0 || offset >= shared_bytes) fail("a matrix's row is not aligned in shared memory");
}

const Offer* exchange(const void* own, size_t bytes) {
    Offer* round = offers[current().exchanges++ % 2];
    memcpy(&round[threadIdx.x % WARP], own, bytes);
    pause(State::AtExchange);
    return round;
}

void start_copy(void* to, const void* from) {
    if ((uintptr_t(to) | uintptr_t(from)) % COPY_BYTES != 0) fail("an asynchronous copy is not aligned");
    memset(to, 0xff, COPY_BYTES);
    current().copies.emplace_back(to, from);
}

void finish_copies() {
    for (auto [to, from] : current().copies) memcpy(to, from, COPY_BYTES);
    current().copies.clear();
}

void fail(const char* why) {
    fprintf(stderr, "CUDA shim: %s\n", why);
    abort();
}

}  // namespace shim

void __syncthreads() { shim::pause(shim::State::AtBarrier); }
