//! How much training a run in the lab gets.

use pistar_methods::{Decay, Length, Plan, Schedule};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    pub steps: u64,
    pub learning_rate: f64,
    /// Lower than the others, because PPO makes several updates a step.
    pub ppo_learning_rate: f64,
    /// The samples in one step of a method that samples as it trains.
    pub responses_per_prompt: usize,
    /// The rows in one step of a method that trains on stored pairs or samples, over all prompts.
    pub rows: usize,
    /// Results are medians over this many seeds, from `first_seed` on.
    pub seeds: u64,
    pub first_seed: u64,
}

impl Budget {
    pub const TABLE: Self = Self {
        steps: 1000,
        learning_rate: 0.05,
        ppo_learning_rate: 0.02,
        responses_per_prompt: 8,
        rows: 512,
        seeds: 3,
        first_seed: 0,
    };

    /// Plain Adam at a rate that falls along a cosine to 2% of `peak`.
    pub fn plan(steps: u64, batch_size: usize, peak: f64, seed: u64) -> Plan {
        Plan {
            length: Length::Steps(steps),
            batch_size,
            schedule: Schedule { peak, warmup_steps: 0, decay: Decay::Cosine, floor: 0.02 },
            optimizer: pistar_methods::Optimizer::ADAMW,
            weight_decay: 0.0,
            max_grad_norm: None,
            seed,
            shuffle: true,
            eval_steps: None,
        }
    }
}
