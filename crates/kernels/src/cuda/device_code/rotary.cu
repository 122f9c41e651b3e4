// Rotary position embeddings.
#include "common.cuh"

KERNEL rotary_angles(const u32* positions, const float* frequencies, int half, float amplitude, float* angles) {
    u32 position = positions[blockIdx.x];
    float* row = angles + u64(blockIdx.x) * 2 * half;
    // In float32, as transformers does it: models were trained with that rounding.
    for (int i = threadIdx.x; i < half; i += blockDim.x) {
        float angle = position == NONE ? 0 : float(position) * frequencies[i];
        row[i] = amplitude * cosf(angle), row[half + i] = amplitude * sinf(angle);
    }
}

// A thread takes a pack of the first half of what a head rotates, and its partner in the second.
KERNEL rotate(Values angles, int half, int heads, int size, float sign, int width, Values qkv) {
    int padded_half = (half + PACK - 1) / PACK * PACK;
    Spot spot(heads * padded_half);
    if (spot.left <= 0) return;
    int head = spot.column / padded_half, column = spot.column % padded_half, left = half - column;
    u64 angle = spot.row * 2 * half + column, own = spot.row * width + head * size + column;
    Pack cosine = angles.load(angle, left), sine = angles.load(angle + half, left);
    Pack x = qkv.load(own, left), y = qkv.load(own + half, left), first, second;
    EACH(i, PACK) {
        first.at[i] = x.at[i] * cosine.at[i] - y.at[i] * sine.at[i] * sign;
        second.at[i] = y.at[i] * cosine.at[i] + x.at[i] * sine.at[i] * sign;
    }
    qkv.store(own, left, first);
    qkv.store(own + half, left, second);
}
