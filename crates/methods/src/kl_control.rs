//! The adaptive KL controller.

/// Adjusts β so that the KL per response settles at a target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdaptiveKl {
    /// In nats per response.
    pub target: f64,
    /// A number of responses, over which β changes by a factor of at most about e^0.2.
    pub horizon: f64,
}

impl AdaptiveKl {
    pub const DEFAULT_HORIZON: f64 = 10_000.0;
    pub(crate) const LARGEST_ERROR: f64 = 0.2;

    /// β for the next step, after one with `responses` responses whose mean KL was `kl`.
    pub fn next_beta(&self, beta: f64, kl: f64, responses: f64) -> f64 {
        let error = (kl / self.target - 1.0).clamp(-Self::LARGEST_ERROR, Self::LARGEST_ERROR);
        if error.is_nan() { beta } else { beta * (1.0 + error * responses / self.horizon) }
    }
}
