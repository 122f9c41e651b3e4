// A short causal convolution of each column, along the paths of a prefix tree. Taps are as `Tap` in `operands.rs`.
#include "common.cuh"

constexpr u32 IN_HISTORY = 0x80000000;

INLINE void add_products(Pack& sum, const Pack& a, const Pack& b) { EACH(i, PACK) sum.at[i] += a.at[i] * b.at[i]; }

KERNEL convolve(const u32* taps, int length, Values input, u64 input_width, Values history, Values weight, int width,
                Values output) {
    Spot spot(width);
    if (spot.left <= 0) return;
    Pack sum = {};
    for (int place = 0; place < length; place++) {
        u32 tap = taps[spot.row * length + place];
        if (tap == NONE) continue;
        Pack x = tap & IN_HISTORY ? history.load(u64(tap - IN_HISTORY) * width + spot.column, spot.left)
                                  : input.load(tap * input_width + spot.column, spot.left);
        add_products(sum, x, weight.load(u64(place) * width + spot.column, spot.left));
    }
    output.store(spot.row * width + spot.column, spot.left, sum);
}

// `readers` says where each row's list starts in it, and a list holds the places among all taps that name the row.
KERNEL convolve_backward(const u32* readers, int length, Values d_output, Values weight, int width, Values d_input) {
    Spot spot(width);
    if (spot.left <= 0) return;
    Pack sum = {};
    for (u32 at = readers[spot.row]; at < readers[spot.row + 1]; at++) {
        u64 row = readers[at] / length, place = readers[at] % length;
        add_products(sum, d_output.load(row * width + spot.column, spot.left),
                     weight.load(place * width + spot.column, spot.left));
    }
    d_input.store(spot.row * width + spot.column, spot.left, sum);
}

// Block x takes one tap of a run of rows, and leaves their share of the gradient in that run's row of `sums`.
KERNEL convolution_weight_gradient(const u32* taps, int length, u64 rows, u64 run, Values d_output, Values input,
                                   u64 input_width, int width, Values sums) {
    Spot spot(width);
    if (spot.left <= 0) return;
    u64 first = spot.row / length * run;
    Pack sum = {};
    for (u64 row = first; row < min(rows, first + run); row++) {
        u32 tap = taps[row * length + spot.row % length];
        if (tap == NONE) continue;
        add_products(sum, d_output.load(row * width + spot.column, spot.left),
                     input.load(tap * input_width + spot.column, spot.left));
    }
    sums.store(spot.row * width + spot.column, spot.left, sum);
}
