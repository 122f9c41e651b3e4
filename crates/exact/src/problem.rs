//! What every route tries to solve, with its answer.

use serde::Serialize;

use crate::{Distribution, Grammar, RewardTable};

const RARE_PROBABILITY: f64 = 0.001;
const RARE_REWARD_BETA: f64 = 0.1;

/// Maximise J(π) = E[r] − β·KL(π ‖ π_ref). The answer is `optimum`.
#[derive(Clone, Debug)]
pub struct Problem {
    pub reference: Distribution,
    pub reward: RewardTable,
    pub beta: f64,
    pub optimum: Distribution,
}

/// Where a policy stands. Divergences are from the policy, in nats per response.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Position {
    pub kl_to_optimum: f64,
    pub kl_to_reference: f64,
    pub reward: f64,
}

impl Problem {
    /// The lab's usual β, at which π* on the built-in languages is well away from both π_ref and greed.
    pub const DEFAULT_BETA: f64 = 0.5;

    /// `beta` is above zero.
    pub fn new(reference: Distribution, reward: RewardTable, beta: f64) -> Self {
        Self { optimum: reference.tilted(&reward, beta), reference, reward, beta }
    }

    /// The same reference, with a reward that it earns about once in a thousand samples. Only one response to each
    /// prompt earns it, and β is small enough for π* to give that response nearly always.
    pub fn with_rare_reward(&self) -> Self {
        let mut reward = self.reward.clone();
        for (rewards, log_probs) in reward.values.iter_mut().zip(&self.reference.log_probs) {
            let distance = |response: usize| (log_probs[response] - RARE_PROBABILITY.ln()).abs();
            let chosen = (0..rewards.len()).min_by(|&a, &b| distance(a).total_cmp(&distance(b)));
            *rewards = (0..rewards.len()).map(|response| f64::from(Some(response) == chosen)).collect();
        }
        Self::new(self.reference.clone(), reward, RARE_REWARD_BETA)
    }

    pub fn at_beta(&self, beta: f64) -> Self {
        Self::new(self.reference.clone(), self.reward.clone(), beta)
    }

    pub fn grammar(&self) -> Grammar {
        self.reference.grammar
    }

    pub fn locate(&self, policy: &Distribution) -> Position {
        Position {
            kl_to_optimum: policy.kl(&self.optimum),
            kl_to_reference: policy.kl(&self.reference),
            reward: policy.mean_reward(&self.reward),
        }
    }
}
