//! The adaptive KL controller.

use serde::{Deserialize, Serialize};

use crate::error::{require, require_positive};
use crate::{Plan, Result};

/// The weight of the latest step in the fast and in the slow moving average of the KL.
const FAST_WEIGHT: f64 = 0.3;
const SLOW_WEIGHT: f64 = 0.1;
/// The gains, on log β, for an error in units of the target.
const PROPORTIONAL_GAIN: f64 = 0.5;
const INTEGRAL_GAIN: f64 = 0.03;
const LARGEST_ERROR: f64 = 2.0;
/// The KL counts as climbing while its fast average exceeds its slow one by this fraction.
const CLIMBING: f64 = 0.1;
/// A bounded reward may never reach the target, and β must not fall for ever then.
const SMALLEST_SHARE_OF_FIRST_BETA: f64 = 0.01;

/// Adjusts β so that the KL per response settles at a target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdaptiveKl {
    /// In nats per response.
    pub target: f64,
    /// Chooses the controller of Ziegler et al. (2019): over this many responses, β changes by a factor of at
    /// most about e^0.2. Without it, a proportional–integral controller is used.
    pub horizon: Option<f64>,
}

/// What the proportional–integral controller remembers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KlHistory {
    fast_average: f64,
    slow_average: f64,
    /// The integral term: the β that is expected to hold the KL at its target.
    steady_beta: f64,
    first_beta: f64,
}

impl AdaptiveKl {
    const LARGEST_HORIZON_ERROR: f64 = 0.2;

    /// β for the next step, after one with `responses` responses whose mean KL was `kl`.
    pub fn next_beta(&self, beta: f64, kl: f64, responses: f64, history: &mut Option<KlHistory>) -> f64 {
        if kl.is_nan() {
            return beta;
        }
        if let Some(horizon) = self.horizon {
            let limit = Self::LARGEST_HORIZON_ERROR;
            let error = (kl / self.target - 1.0).clamp(-limit, limit);
            return beta * (1.0 + error * responses / horizon);
        }
        let kl = kl / self.target;
        // A policy that goes on from an earlier run starts away from the reference.
        let start = KlHistory { fast_average: kl, slow_average: kl, steady_beta: beta, first_beta: beta };
        history.get_or_insert(start).next_beta(kl)
    }

    pub(crate) fn check(&self, beta: f64, plan: &Plan) -> Result<()> {
        require_positive("[[target_kl]]", self.target)?;
        require(
            beta > 0.0,
            "[[target_kl]] steers β by multiplying it, and β is 0",
            "give a [[beta]] above 0",
        )?;
        let Some(horizon) = self.horizon else { return Ok(()) };
        require(
            horizon > Self::LARGEST_HORIZON_ERROR * plan.batch_size as f64,
            format!("[[kl_horizon={horizon}]] is so short that one step could make β negative"),
            "give a horizon of at least one step's responses",
        )
    }
}

impl KlHistory {
    /// `kl` is in units of the target.
    fn next_beta(&mut self, kl: f64) -> f64 {
        self.fast_average += FAST_WEIGHT * (kl - self.fast_average);
        self.slow_average += SLOW_WEIGHT * (kl - self.slow_average);
        let trend = self.fast_average - self.slow_average;
        // The policy follows β with a delay, so the error is that of where the KL is heading.
        let error = (self.fast_average + trend - 1.0).clamp(-1.0, LARGEST_ERROR);
        // A KL that is still on its way up is no sign that β is too large. Lowering β then causes the overshoot.
        let is_climbing = self.slow_average < 1.0 && trend > CLIMBING * self.slow_average;
        if error > 0.0 || !is_climbing {
            let adjusted = self.steady_beta * (INTEGRAL_GAIN * error).exp();
            self.steady_beta = adjusted.max(SMALLEST_SHARE_OF_FIRST_BETA * self.first_beta);
        }
        self.steady_beta * (PROPORTIONAL_GAIN * error).exp()
    }
}
