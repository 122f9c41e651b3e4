// What turns a row of logits into probabilities, found in one pass by a block.
#pragma once
#include "common.cuh"

constexpr float LOWEST = -3.4e38f;

// Bounded, so that 0 · exponent is 0. A NaN stays one.
INLINE float exponent_of(float logit, float largest, float sharpness) {
    float exponent = (logit - largest) * sharpness;
    return exponent < -1e30f ? -1e30f : exponent;
}

struct Normaliser {
    float sharpness, largest;
    // Σ exp(e) and Σ e · exp(e), with e = sharpness · (logit − largest).
    float sum, weighted_sum;

    INLINE float exponent(float logit) const { return exponent_of(logit, largest, sharpness); }
    INLINE float mass(float logit) const { return fast_exp(exponent(logit)); }
    INLINE double log_prob(float logit) const { return double(exponent(logit)) - log(double(sum)); }

    INLINE void raise_largest(float to) {
        float shift = exponent_of(largest, to, sharpness), factor = fast_exp(shift);
        weighted_sum = weighted_sum * factor + shift * factor * sum;
        sum *= factor;
        largest = to;
    }
};

INLINE Normaliser normaliser_of(Values logits, u64 start, int width, float sharpness) {
    Normaliser own = {sharpness, LOWEST, 0, 0};
    EACH_PACK(column, width) {
        Pack x = logits.load(start + column, width - column);
        float largest = own.largest;
        EACH(i, PACK) if (column + i < width) largest = fmaxf(largest, x.at[i]);
        if (largest > own.largest) own.raise_largest(largest);
        EACH(i, PACK) if (column + i < width) {
            float exponent = own.exponent(x.at[i]), mass = fast_exp(exponent);
            own.sum += mass;
            own.weighted_sum += mass * exponent;
        }
    }
    own.raise_largest(across_block(own.largest, Larger()));
    float2 sums = across_block(float2{own.sum, own.weighted_sum}, Sum());
    return {sharpness, own.largest, sums.x, sums.y};
}
