//! The settings of sampling outside training.

use std::num::NonZero;

use anyhow::{Result, ensure};
use pistar_methods::{Purpose, RandomKey, Sampling};
use pistar_model::Generation;
use pistar_train::config::Rollouts;
use pistar_train::settings;

settings! {
    pub struct Decoding under "Sampling" {
        /// The most tokens in a response
        #[setting(hidden_alias("max_new_tokens"))]
        max_completion_length: NonZero<usize> = Rollouts::DEFAULT_LENGTH,
        /// Lower is more predictable, and 0 always takes the likeliest token
        temperature: f64 = 1.0,
        /// Sample among only this many likeliest tokens; 0 is off
        top_k: i64 = 0,
        /// Sample among only the likeliest tokens that hold this much probability
        top_p: f64 = 1.0,
        /// The same seed and settings give the same samples
        seed: u64 = 42,
    }
}

impl Decoding {
    pub fn generation(&self) -> Result<Generation> {
        let Self { temperature, top_p, .. } = *self;
        ensure!(temperature >= 0.0, "--temperature is {temperature}\nhint: give a number that is 0 or more");
        ensure!(top_p > 0.0 && top_p <= 1.0, "--top-p is {top_p}\nhint: give a number above 0 and at most 1");
        Ok(Generation {
            sampling: Sampling { temperature, max_tokens: self.max_completion_length.get() },
            top_k: self.top_k.try_into().ok().filter(|&k| k > 0),
            top_p: (top_p < 1.0).then_some(top_p),
        })
    }

    pub fn key(&self) -> RandomKey {
        RandomKey::new(self.seed, Purpose::Sampling)
    }
}
