//! How much better a token or a response was than expected.

use crate::Moments;

/// Generalised advantage estimation (GAE) over one response. `values[t]` is read before token t is chosen,
/// and the value after the last token is zero.
pub fn gae(rewards: &[f64], values: &[f64], gamma: f64, lambda: f64) -> Vec<f64> {
    let mut advantages = vec![0.0; rewards.len()];
    let mut next_value = 0.0;
    let mut next_advantage = 0.0;
    for t in (0..rewards.len()).rev() {
        let delta = rewards[t] + gamma * next_value - values[t];
        advantages[t] = delta + gamma * lambda * next_advantage;
        next_value = values[t];
        next_advantage = advantages[t];
    }
    advantages
}

/// Normalises an advantage, so that its batch has mean 0 and standard deviation 1.
pub fn whitened(advantage: f64, batch: Moments) -> f64 {
    (advantage - batch.mean()) / (batch.variance() + 1e-8).sqrt()
}

/// The standard deviations of the two parts of some responses' rewards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variation {
    pub task: f64,
    /// Of β × each response's KL.
    pub penalty: f64,
}

impl Variation {
    pub fn of(task_rewards: Moments, penalties: Moments) -> Self {
        Self { task: task_rewards.standard_deviation(), penalty: penalties.standard_deviation() }
    }

    /// Whether the responses differ mostly in their KL. Normalising their advantages would then magnify a
    /// slight pull towards the reference until it weighed as much as a success does.
    ///
    /// At π* the two parts vary equally, so the line is drawn well below that.
    pub fn is_mostly_kl(self) -> bool {
        self.task <= 0.5 * self.penalty
    }
}

/// What a response's reward is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Baseline {
    /// The mean of the group's other responses: RLOO.
    LeaveOneOut,
    /// The mean of the whole group: GRPO.
    GroupMean,
}

/// One group's rewards minus their baseline.
///
/// Rewards that differ only by rounding, or by at most `resolution`, give exact zeros. Otherwise Adam, or
/// dividing by the standard deviation, would turn the rounding error into a full-sized step.
pub fn within_group(rewards: &[f64], baseline: Baseline, resolution: f64) -> Vec<f64> {
    let mean = rewards.iter().copied().collect::<Moments>().mean();
    if rewards.iter().all(|reward| (reward - mean).abs() <= resolution + 1e-12 * mean.abs()) {
        return vec![0.0; rewards.len()];
    }
    let size = rewards.len() as f64;
    let scale = match baseline {
        Baseline::LeaveOneOut => size / (size - 1.0),
        Baseline::GroupMean => 1.0,
    };
    rewards.iter().map(|reward| scale * (reward - mean)).collect()
}
