//! Chooses the learning rate from the method, the model's size, whether an adapter is trained, and the run's length.

use crate::wording::{rounded, two_digits};

/// The sizes, in parameters, between which the rate falls.
const SMALL: f64 = 135e6;
const LARGE: f64 = 7e9;
/// Up to this size, an adapter's step at one rate was measured to move a larger model no further than a smaller one.
const SMALL_WITH_LORA: f64 = 2e9;
/// A policy gradient is mostly noise, which adds up as the root of the steps, and costs KL that buys no reward. So a
/// run that is longer than this gets a lower rate.
pub(super) const SHORT_RUN: u64 = 60;
const LOWEST_SHARE_IN_A_LONG_RUN: f64 = 0.2;

/// A method's peak rates for training all of a model's weights.
#[derive(Clone, Copy)]
pub struct LearningRates {
    pub small_model: f64,
    pub large_model: f64,
    /// An adapter's rates are this many times higher.
    pub lora_factor: f64,
}

impl LearningRates {
    /// The rate, and a sentence about it for the run's first lines. `on_policy_steps` is the length of a run that follows
    /// a policy gradient.
    pub fn choose(
        self,
        parameters: usize,
        trains_adapter: bool,
        on_policy_steps: Option<u64>,
    ) -> (f64, String) {
        let small = if trains_adapter { SMALL_WITH_LORA } else { SMALL };
        let position = ((parameters as f64 / small).ln() / (LARGE / small).ln()).clamp(0.0, 1.0);
        let in_full = self.small_model * (self.large_model / self.small_model).powf(position);
        let (rate, adapter) =
            if trains_adapter { (self.lora_factor * in_full, "LoRA on ") } else { (in_full, "") };
        let (rate, length) = match on_policy_steps.filter(|&steps| steps > SHORT_RUN) {
            Some(steps) => (
                rate * (SHORT_RUN as f64 / steps as f64).sqrt().max(LOWEST_SHARE_IN_A_LONG_RUN),
                " and a run of this length",
            ),
            None => (rate, ""),
        };
        let text = format!(
            "{} at its peak, for {adapter}a model of this size{length}; [[learning_rate]] sets another",
            two_digits(rate)
        );
        (rounded(rate), text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_falls_as_a_power_of_the_size_and_no_further_than_its_ends() {
        let rates = LearningRates { small_model: 1e-4, large_model: 1e-6, lora_factor: 10.0 };
        let at =
            |millions: [usize; 5], lora| millions.map(|size| rates.choose(size * 1_000_000, lora, None).0);
        // The third size is the geometric mean of its neighbours.
        assert_eq!(at([1, 135, 972, 7_000, 70_000], false), [1e-4, 1e-4, 1e-5, 1e-6, 1e-6]);
        assert_eq!(at([1, 2_000, 3_742, 7_000, 70_000], true), [1e-3, 1e-3, 1e-4, 1e-5, 1e-5]);
    }

    #[test]
    fn a_long_on_policy_run_gets_a_lower_rate_down_to_a_fifth() {
        let rates = LearningRates { small_model: 1e-4, large_model: 1e-6, lora_factor: 10.0 };
        let chosen = [1, 60, 240, 1_500, 100_000].map(|steps| rates.choose(1_000, false, Some(steps)).0);
        assert_eq!(chosen, [1e-4, 1e-4, 5e-5, 2e-5, 2e-5]);
    }
}
