//! Chooses the learning rate from the method, the model's size, and whether an adapter is trained.

use crate::wording::{rounded, two_digits};

/// The sizes, in parameters, between which the rate falls.
const SMALL: f64 = 135e6;
const LARGE: f64 = 7e9;
/// Up to this size, an adapter's step at one rate was measured to move a larger model no further than a smaller one.
const SMALL_WITH_LORA: f64 = 2e9;
const LORA_FACTOR: f64 = 10.0;

/// A method's peak rates for training all of a model's weights.
#[derive(Clone, Copy)]
pub struct LearningRates {
    pub small_model: f64,
    pub large_model: f64,
}

impl LearningRates {
    /// The rate, and a sentence about it for the run's first lines.
    pub fn choose(self, parameters: usize, trains_adapter: bool) -> (f64, String) {
        let small = if trains_adapter { SMALL_WITH_LORA } else { SMALL };
        let position = ((parameters as f64 / small).ln() / (LARGE / small).ln()).clamp(0.0, 1.0);
        let in_full = self.small_model * (self.large_model / self.small_model).powf(position);
        let (rate, trained) =
            if trains_adapter { (LORA_FACTOR * in_full, "LoRA on") } else { (in_full, "all the weights of") };
        let text = format!(
            "{} at its peak, for {trained} a model of this size; [[learning_rate]] sets another",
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
        let rates = LearningRates { small_model: 1e-4, large_model: 1e-6 };
        let at = |millions: [usize; 5], lora| millions.map(|size| rates.choose(size * 1_000_000, lora).0);
        // The third size is the geometric mean of its neighbours.
        assert_eq!(at([1, 135, 972, 7_000, 70_000], false), [1e-4, 1e-4, 1e-5, 1e-6, 1e-6]);
        assert_eq!(at([1, 2_000, 3_742, 7_000, 70_000], true), [1e-3, 1e-3, 1e-4, 1e-5, 1e-5]);
    }
}
