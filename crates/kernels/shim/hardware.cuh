// Stands in for the kernels' own hardware.cuh, and for what CUDA builds in. Which lane holds which element of a
// matrix is as the PTX manual gives it for ldmatrix, mma.m16n8k16 and wgmma.m64n64k16.
#pragma once
#include <math.h>

#include <cstdint>
#include <utility>

#include "bfloat16.h"
#include "threads.h"

#define INLINE inline
#define KERNEL static void
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
// One block runs at a time.
#define __shared__ static

struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

template <class T>
T min(T a, T b) {
    return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
    return a < b ? b : a;
}
inline float __uint_as_float(unsigned bits) { return shim::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return shim::bit_cast<unsigned>(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
    return shim::bit_cast<T>(shim::exchange(&value, sizeof(T))[lane]);
}
template <class T>
T __shfl_xor_sync(unsigned members, T value, int mask) {
    return __shfl_sync(members, value, threadIdx.x % 32 ^ mask);
}

inline void* dynamic_shared_memory() { return shim::shared_memory(); }
inline float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
inline unsigned narrow_pair(float low, float high) {
    return shim::to_bfloat16(low) | unsigned(shim::to_bfloat16(high)) << 16;
}
using shim::finish_copies;
using shim::start_copy;

namespace shim {

inline void load_four(unsigned (&words)[4], const void* row, bool transposed) {
    require_shared(row, 16);
    const Offer* rows = exchange(row, 16);
    auto element = [&](int matrix, int down, int across) -> unsigned {
        if (transposed) std::swap(down, across);
        return reinterpret_cast<const unsigned short*>(rows[8 * matrix + down].bytes)[across];
    };
    int down = threadIdx.x % 32 / 4, across = threadIdx.x % 4 * 2;
    for (int matrix = 0; matrix < 4; matrix++)
        words[matrix] = element(matrix, down, across) | element(matrix, down, across + 1) << 16;
}

}  // namespace shim

inline void load_matrices(unsigned (&words)[4], const void* row) { shim::load_four(words, row, false); }
inline void load_matrices_transposed(unsigned (&words)[4], const void* row) { shim::load_four(words, row, true); }

inline void multiply_matrices(float (&sums)[4], const unsigned (&a)[4], unsigned b_low, unsigned b_high) {
    unsigned own[] = {a[0], a[1], a[2], a[3], b_low, b_high};
    const shim::Offer* lanes = shim::exchange(own, sizeof own);
    auto element = [&](int group, int word, int k) {
        auto halves = reinterpret_cast<const unsigned short*>(lanes[4 * group + k % 8 / 2].bytes);
        return shim::from_bfloat16(halves[2 * word + k % 2]);
    };
    for (int index = 0; index < 4; index++) {
        int row = threadIdx.x % 32 / 4 + index / 2 * 8, column = threadIdx.x % 4 * 2 + index % 2;
        for (int k = 0; k < 16; k++)
            sums[index] += element(row % 8, row / 8 + k / 8 * 2, k) * element(column, 4 + k / 8, k);
    }
}

// A warpgroup's products are made at once, by each warp alone.
struct Panel {
    const void* start;
    int offset;
};
inline void publish_to_products() {}
inline void pin(float (*)[4]) {}
inline void begin_products() {}
inline void finish_products() {}

namespace shim {

inline unsigned panel_element(Panel panel, int row, int column) {
    size_t offset = uintptr_t(panel.start) - uintptr_t(shared_memory()) + 2 * (panel.offset + 64 * row + column);
    return *reinterpret_cast<unsigned short*>(uintptr_t(shared_memory()) + (offset ^ offset >> 3 & 0x70));
}

// `right` gives the right factor's element at a depth and a column.
template <class Right>
void multiply_by_panel(float (*sums)[4], const unsigned (&a)[4], Right right) {
    for (int block = 0, depth = threadIdx.x % 4 * 2; block < 8; block++) {
        int column = block * 8 + threadIdx.x % 32 / 4;
        auto pair = [&](int k) { return right(k, column) | right(k + 1, column) << 16; };
        multiply_matrices(sums[block], a, pair(depth), pair(depth + 8));
    }
}

}  // namespace shim

inline void start_dot_products(float (*sums)[4], Panel a, Panel b) {
    unsigned left[4];
    for (int word = 0; word < 4; word++) {
        int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + word % 2 * 8, k = threadIdx.x % 4 * 2 + word / 2 * 8;
        left[word] = shim::panel_element(a, row, k) | shim::panel_element(a, row, k + 1) << 16;
    }
    shim::multiply_by_panel(sums, left, [&](int k, int column) { return shim::panel_element(b, column, k); });
}

inline void start_weighted_rows(float (*sums)[4], const unsigned (&a)[4], Panel b) {
    shim::multiply_by_panel(sums, a, [&](int k, int column) { return shim::panel_element(b, k, column); });
}

namespace shim {

template <auto function>
struct Entry;

// Reads each argument as the type that the kernel declares, as the driver does.
template <class... Parameters, void (*function)(Parameters...)>
struct Entry<function> {
    template <size_t... index>
    static void call(void** arguments, std::index_sequence<index...>) {
        function(*static_cast<Parameters*>(arguments[index])...);
    }
    static void run(void** arguments) { call(arguments, std::index_sequence_for<Parameters...>()); }
    static constexpr size_t sizes[] = {sizeof(Parameters)...};
    static constexpr Kernel kernel = {sizeof...(Parameters), sizes, run};
};

}  // namespace shim
