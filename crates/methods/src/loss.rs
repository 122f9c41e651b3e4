//! Losses as pure functions: a model's output in, the loss and its derivative out.

/// A loss, and its derivative with respect to the model's output.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Term {
    pub value: f64,
    pub derivative: f64,
}

/// A loss that gives no gradient once the output has moved too far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clipped {
    pub term: Term,
    pub clipped: bool,
}

/// How far below and above 1 the ratio π/π_old may go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClipRange {
    pub low: f64,
    pub high: f64,
}

impl ClipRange {
    pub fn symmetric(epsilon: f64) -> Self {
        Self { low: epsilon, high: epsilon }
    }
}

/// Past this, e^x is continued by its tangent, so that one token can't make a step infinite.
const LARGEST_EXPONENT: f64 = 20.0;

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// The cross-entropy of σ(margin) against `target`: Bradley–Terry's −log σ(margin) for a target of 1.
pub fn logistic(margin: f64, target: f64) -> Term {
    Term {
        value: target * softplus(-margin) + (1.0 - target) * softplus(margin),
        derivative: sigmoid(margin) - target,
    }
}

pub fn squared_error(output: f64, target: f64) -> Term {
    Term { value: (output - target).powi(2), derivative: 2.0 * (output - target) }
}

/// PPO's −min(ρ·A, clip(ρ)·A) with ρ = π/π_old, as a function of the token's log-probability.
pub fn clipped_surrogate(log_prob: f64, old_log_prob: f64, advantage: f64, range: ClipRange) -> Clipped {
    let ratio = (log_prob - old_log_prob).exp();
    let unclipped_objective = ratio * advantage;
    let clipped_objective = ratio.clamp(1.0 - range.low, 1.0 + range.high) * advantage;
    let clipped = clipped_objective < unclipped_objective;
    let term = if clipped {
        Term { value: -clipped_objective, derivative: 0.0 }
    } else {
        Term { value: -unclipped_objective, derivative: -unclipped_objective }
    };
    Clipped { term, clipped }
}

/// CISPO's −min(ρ, limit)·A·log π, with no gradient through ρ, so that a clipped token is still trained.
pub fn cispo(log_prob: f64, log_ratio: f64, advantage: f64, limit: f64) -> Clipped {
    let ratio = log_ratio.exp();
    let derivative = -ratio.min(limit) * advantage;
    Clipped {
        term: Term { value: derivative * log_prob, derivative },
        clipped: ratio > limit && advantage > 0.0,
    }
}

/// −H, for the entropy H of the distribution that a token was chosen from. Over the tokens that π_old might have
/// sampled there, the mean of this gradient is that of −H.
pub fn negative_entropy(log_prob: f64, old_log_prob: f64, entropy: f64) -> Term {
    Term { value: -entropy, derivative: (log_prob - old_log_prob).exp() * (log_prob + entropy) }
}

/// Half the squared error of a value. With a `range`, the value gains nothing by moving further than that
/// from `old_value`.
pub fn clipped_value(value: f64, old_value: f64, target: f64, range: Option<f64>) -> Clipped {
    let clamped = range.map_or(value, |range| value.max(old_value - range).min(old_value + range));
    let clipped = (clamped - target).abs() > (value - target).abs();
    let error = if clipped { clamped - target } else { value - target };
    Clipped {
        term: Term { value: 0.5 * error * error, derivative: if clipped { 0.0 } else { error } },
        clipped,
    }
}

/// The k2 estimator, d²/2 with d = log(π_ref/π). Its gradient is that of the reverse KL at the token's
/// prefix.
pub fn kl_k2(log_prob: f64, reference_log_prob: f64) -> Term {
    let d = reference_log_prob - log_prob;
    Term { value: 0.5 * d * d, derivative: -d }
}

/// The k3 estimator, e^d − d − 1 with d = log(π_ref/π). Its value estimates the reverse KL, but its gradient
/// is the forward KL's.
pub fn kl_k3(log_prob: f64, reference_log_prob: f64) -> Term {
    let d = reference_log_prob - log_prob;
    let slope = d.min(LARGEST_EXPONENT).exp();
    let exponential = slope * (1.0 + (d - LARGEST_EXPONENT).max(0.0));
    Term { value: exponential - d - 1.0, derivative: 1.0 - slope }
}
