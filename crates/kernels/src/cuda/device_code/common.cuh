// Reading and writing buffers of either type, and sums across threads.
#pragma once
#include "hardware.cuh"

typedef unsigned short bf16;
typedef unsigned u32;
typedef unsigned long long u64;

// Pads a list of rows.
constexpr u32 NONE = 0xffffffff;
constexpr u32 WHOLE_WARP = 0xffffffff;
constexpr float LOG2_E = 1.44269504f;
// Values that a thread moves at once: 16 bytes of bfloat16.
constexpr int PACK = 8;
// The most in a block that sums a row or a piece.
constexpr int REDUCTION_THREADS = 512;

// Loops over registers must be unrolled.
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

INLINE int lane() { return threadIdx.x % 32; }
INLINE int warp() { return threadIdx.x / 32; }
INLINE float fast_exp(float x) { return fast_exp2(x * LOG2_E); }

struct Pack {
    float at[PACK];
};

// A buffer's address, with its lowest bit set if it holds bfloat16. Kernels that wait on memory lose nothing
// by finding that out as they run.
struct Values {
    u64 tagged;

    INLINE bool exists() const { return tagged != 0; }
    INLINE bool is_narrow() const { return tagged & 1; }
    INLINE bf16* narrow() const { return (bf16*)(tagged - 1); }
    INLINE float* wide() const { return (float*)tagged; }

    INLINE float get(u64 index) const {
        return is_narrow() ? __uint_as_float(u32(narrow()[index]) << 16) : wide()[index];
    }

    INLINE void set(u64 index, float value) const {
        if (is_narrow()) narrow()[index] = bf16(narrow_pair(value, 0));
        else wide()[index] = value;
    }

    // `count` values, or a pack if that is fewer, followed by zeros.
    INLINE Pack load(u64 index, int count) const {
        Pack pack;
        if (count < PACK || index % PACK != 0) {
            EACH(i, PACK) pack.at[i] = i < count ? get(index + i) : 0;
        } else if (is_narrow()) {
            uint4 all = *(const uint4*)(narrow() + index);
            u32 pairs[] = {all.x, all.y, all.z, all.w};
            EACH(i, PACK) pack.at[i] = __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000 : pairs[i / 2] << 16);
        } else {
            float4 a = *(const float4*)(wide() + index), b = *(const float4*)(wide() + index + 4);
            pack = {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
        }
        return pack;
    }

    INLINE void store(u64 index, int count, const Pack& pack) const {
        const float* v = pack.at;
        if (count < PACK || index % PACK != 0) {
            EACH(i, PACK) if (i < count) set(index + i, v[i]);
        } else if (is_narrow()) {
            *(uint4*)(narrow() + index) = uint4{narrow_pair(v[0], v[1]), narrow_pair(v[2], v[3]),
                                                narrow_pair(v[4], v[5]), narrow_pair(v[6], v[7])};
        } else {
            *(float4*)(wide() + index) = float4{v[0], v[1], v[2], v[3]};
            *(float4*)(wide() + index + 4) = float4{v[4], v[5], v[6], v[7]};
        }
    }
};

// This thread's pack, in a launch with a thread for each pack of each row. `left` is what the row has from
// `column` on, and is not positive for a thread past the row's end.
struct Spot {
    u64 row;
    int column, left;

    INLINE explicit Spot(int width)
        : row(blockIdx.x), column((blockIdx.y * blockDim.x + threadIdx.x) * PACK), left(width - column) {}
};

// This thread's packs, where a block shares a row.
#define EACH_PACK(column, width) \
    for (int column = threadIdx.x * PACK; column < (width); column += blockDim.x * PACK)

template <class T, class Join>
INLINE T across_warp(T value, Join join) {
    EACH(round, 5) {
        u32 words[sizeof(T) / 4];
        memcpy(words, &value, sizeof(T));
        EACH(i, int(sizeof(T) / 4)) words[i] = __shfl_xor_sync(WHOLE_WARP, words[i], 1 << round);
        T theirs;
        memcpy(&theirs, words, sizeof(T));
        value = join(value, theirs);
    }
    return value;
}

// Every thread gets the same result, joined in a fixed order.
template <class T, class Join>
INLINE T across_block(T value, Join join) {
    __shared__ T parts[32];
    value = across_warp(value, join);
    __syncthreads();
    if (lane() == 0) parts[warp()] = value;
    __syncthreads();
    value = parts[0];
    for (u32 part = 1; part < blockDim.x / 32; part++) value = join(value, parts[part]);
    return value;
}

struct Sum {
    INLINE float operator()(float a, float b) const { return a + b; }
    INLINE float2 operator()(float2 a, float2 b) const { return {a.x + b.x, a.y + b.y}; }
};

struct Larger {
    template <class T>
    INLINE T operator()(T a, T b) const {
        return a > b ? a : b;
    }
};
