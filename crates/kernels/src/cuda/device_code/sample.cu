// Drawing tokens by inverting the cumulative distribution. A block makes one draw, and sorts nothing.
#include "normaliser.cuh"

struct Draw {
    u64 row;
    double uniform;
};

struct Sampled {
    u64 token;
    double log_prob;
};

// Each warp weighs a part of the range, and the part that holds the point becomes the range. Where rounding
// leaves the total short, that is the last part with any mass.
INLINE int draw_from_all(const float* logits, int width, Normaliser row, double uniform) {
    __shared__ float masses[32];
    int first = 0, end = width, warps = blockDim.x / 32;
    double point = uniform * row.sum;
    while (end - first > 1) {
        int part = (end - first + warps - 1) / warps, start = first + warp() * part;
        int stop = min(start + part, end);
        float mass = 0;
#pragma unroll 8
        for (int token = start + lane(); token < stop; token += 32) mass += row.mass(logits[token]);
        mass = across_warp(mass, Sum());
        __syncthreads();
        if (lane() == 0) masses[warp()] = mass;
        __syncthreads();

        int found = 0;
        double rest = point;
        for (int index = 0; index < warps && rest >= 0; index++) {
            if (!(masses[index] > 0)) continue;
            found = index;
            point = rest;
            rest -= masses[index];
        }
        first += found * part;
        end = min(first + part, end);
    }
    return first;
}

// Higher for a likelier token, and among equals for an earlier one.
INLINE u64 rank_of(float logit, int token) {
    u32 bits = __float_as_uint(logit);
    return u64(bits >> 31 ? ~bits : bits | 0x80000000) << 32 | ~u32(token);
}

// The tokens on either side of a rank.
struct Split {
    u64 lowest_in, highest_out;
    double weight_in;
};

template <class Weigh>
INLINE Split split_at(const float* logits, int width, u64 least, Weigh weigh) {
    u64 lowest_in = ~0ull, highest_out = 0;
    float weight = 0;
#pragma unroll 8
    for (int token = threadIdx.x; token < width; token += blockDim.x) {
        float logit = logits[token];
        u64 rank = rank_of(logit, token);
        if (rank >= least) weight += weigh(logit), lowest_in = min(lowest_in, rank);
        else highest_out = max(highest_out, rank);
    }
    return across_block(Split{lowest_in, highest_out, weight}, [](Split a, Split b) {
        return Split{min(a.lowest_in, b.lowest_in), max(a.highest_out, b.highest_out), a.weight_in + b.weight_in};
    });
}

// By bisection, the rank at which the running total of weights, from the likeliest token down, passes `point`.
template <class Weigh>
INLINE u64 rank_that_passes(const float* logits, int width, u64 low, u64 high, double point, Weigh weigh) {
    while (low < high) {
        Split split = split_at(logits, width, high - (high - low) / 2, weigh);
        if (split.weight_in > point) low = split.lowest_in;
        else high = split.highest_out;
    }
    return low;
}

INLINE int draw_from_likeliest(const float* logits, int width, Normaliser row, int top_k, double top_p,
                               double uniform) {
    auto one = [](float) { return 1.0f; };
    auto mass = [&](float logit) { return row.mass(logit); };
    u64 best = split_at(logits, width, ~0ull, one).highest_out, least = top_k == 1 ? best : 0;
    auto passing = [&](double share) {
        double total = split_at(logits, width, least, mass).weight_in;
        return rank_that_passes(logits, width, least, best, share * total, mass);
    };
    if (top_k < width) least = rank_that_passes(logits, width, least, best, top_k - 0.5, one);
    if (top_p < 1) least = passing(top_p);
    // Logits that aren't finite may lead to no token; the log-probability then says so.
    return min(~u32(least == best ? best : passing(uniform)), u32(width - 1));
}

KERNEL __launch_bounds__(1024)
    sample(Values logits, int stride, int width, float sharpness, int top_k, double top_p, const Draw* draws,
           Sampled* sampled) {
    Draw draw = draws[blockIdx.x];
    if (u32(draw.row) == NONE) return;
    const float* own = logits.wide() + draw.row * stride;
    Normaliser row = normaliser_of(logits, draw.row * stride, width, sharpness);
    int token = top_k < width || top_p < 1 ? draw_from_likeliest(own, width, row, top_k, top_p, draw.uniform)
                                           : draw_from_all(own, width, row, draw.uniform);
    if (threadIdx.x == 0) sampled[blockIdx.x] = {u64(token), row.log_prob(own[token])};
}
