//! What every route tries to solve, with its answer.

use serde::Serialize;

use crate::{Distribution, Grammar, RewardTable};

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
