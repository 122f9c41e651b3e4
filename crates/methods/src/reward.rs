//! What methods need of a reward: one number for each trajectory in a batch.

use crate::{Error, Moments, Ranks, Result, Trajectory};

pub trait Reward {
    /// Scores a batch. A failure of the source's own goes in [`Error::External`], which keeps its type.
    fn rewards(&self, trajectories: &[Trajectory]) -> Result<Rewards>;

    /// The reward of a typical response, if the source knows it. PPO subtracts it from every reward.
    fn center(&self) -> f64 {
        0.0
    }
}

/// The rewards of a batch of trajectories.
#[derive(Clone, Debug, PartialEq)]
pub struct Rewards {
    /// One for each trajectory.
    pub totals: Vec<f64>,
    /// If the totals are sums of several rewards: the name of each, and statistics of the values it gave.
    pub parts: Vec<(String, Moments)>,
}

impl From<Vec<f64>> for Rewards {
    fn from(totals: Vec<f64>) -> Self {
        Self { totals, parts: Vec::new() }
    }
}

/// Scores a batch, and fails unless each trajectory got one finite number.
pub(crate) fn checked_rewards(reward: &dyn Reward, trajectories: &[Trajectory]) -> Result<Rewards> {
    let rewards = reward.rewards(trajectories)?;
    if rewards.totals.len() != trajectories.len() {
        return Err(Error::RewardCount { expected: trajectories.len(), got: rewards.totals.len() });
    }
    match rewards.totals.iter().find(|total| !total.is_finite()) {
        Some(&total) => Err(Error::RewardNotFinite(total)),
        None => Ok(rewards),
    }
}

/// As `checked_rewards`, for a batch that all ranks score a part of. If the reward fails on one, it fails on all.
pub(crate) fn rewards_on_all_ranks(
    reward: &dyn Reward,
    own: &[Trajectory],
    ranks: &dyn Ranks,
) -> Result<Rewards> {
    fail_on_all_ranks(checked_rewards(reward, own), ranks)
}

/// For the outcome of a reward or an environment.
pub(crate) fn fail_on_all_ranks<T>(own: Result<T>, ranks: &dyn Ranks) -> Result<T> {
    let failures = ranks.gather(own.as_ref().err().map(with_causes))?;
    let outcome = match failures.into_iter().flatten().next() {
        Some(message) if own.is_ok() => Err(Error::external(message)),
        _ => own,
    };
    outcome.map_err(|error| Error::RewardFailed(error.into()))
}

fn with_causes(error: &Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
