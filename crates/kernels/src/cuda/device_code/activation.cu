// Activations, gated or not. SiLU and GELU are x times a gate.
#include "common.cuh"

// σ(linear·x + cubic·x³) for SiLU and GELU's tanh form, and Φ(x) for GELU itself. The sigmoid is the first alone.
enum Gate : int { LOGISTIC, NORMAL, ALONE };

struct Curve {
    float value, slope;
};

INLINE Curve curve(float x, Gate kind, float linear, float cubic) {
    if (kind == NORMAL) {
        float below = 0.5f * erfcf(x * -0.70710678f);
        return {x * below, below + x * 0.39894228f * fast_exp(-0.5f * x * x)};
    }
    float gate = __fdividef(1, 1 + fast_exp(-x * (linear + cubic * x * x)));
    if (kind == ALONE) return {gate, gate * (1 - gate)};
    return {x * gate, gate + x * gate * (1 - gate) * (linear + 3 * cubic * x * x)};
}

KERNEL activate(Values input, int width, bool gated, Gate kind, float linear, float cubic, Values output) {
    Spot spot(width);
    if (spot.left <= 0) return;
    u64 from = spot.row * width * (gated ? 2 : 1) + spot.column;
    Pack x = input.load(from, spot.left), up = gated ? input.load(from + width, spot.left) : Pack{};
    EACH(i, PACK) x.at[i] = curve(x.at[i], kind, linear, cubic).value * (gated ? up.at[i] : 1);
    output.store(spot.row * width + spot.column, spot.left, x);
}

// Leaves the input's gradient in the input's place, and the output in its gradient's.
KERNEL activate_backward(Values d_output, int width, bool gated, Gate kind, float linear, float cubic, Values input) {
    Spot spot(width);
    if (spot.left <= 0) return;
    u64 own = spot.row * width * (gated ? 2 : 1) + spot.column;
    Pack x = input.load(own, spot.left), up = gated ? input.load(own + width, spot.left) : Pack{};
    Pack d = d_output.load(spot.row * width + spot.column, spot.left);
    EACH(i, PACK) {
        auto [value, slope] = curve(x.at[i], kind, linear, cubic);
        float factor = gated ? up.at[i] : 1;
        x.at[i] = d.at[i] * slope * factor;
        up.at[i] = d.at[i] * value;
        d.at[i] = value * factor;
    }
    d_output.store(spot.row * width + spot.column, spot.left, d);
    input.store(own, spot.left, x);
    if (gated) input.store(own + width, spot.left, up);
}

KERNEL soft_cap(float limit, int width, u64 stride, Values logits) {
    Spot spot(width);
    if (spot.left <= 0) return;
    Pack x = logits.load(spot.row * stride + spot.column, spot.left);
    EACH(i, PACK) x.at[i] = limit * tanhf(x.at[i] / limit);
    logits.store(spot.row * stride + spot.column, spot.left, x);
}

KERNEL soft_cap_backward(float limit, Values capped, int width, u64 stride, Values gradient) {
    Spot spot(width);
    if (spot.left <= 0) return;
    Pack y = capped.load(spot.row * width + spot.column, spot.left);
    Pack d = gradient.load(spot.row * stride + spot.column, spot.left);
    EACH(i, PACK) d.at[i] *= 1 - y.at[i] * y.at[i] / (limit * limit);
    gradient.store(spot.row * stride + spot.column, spot.left, d);
}
