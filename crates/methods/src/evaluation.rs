//! How far a policy is from π*, estimated from its own samples.
//!
//! KL(π ‖ π*) = log Z − J/β. With w = r/β − log(π/π_ref), the mean of w estimates J/β, and the mean of e^w estimates Z.

use crate::rollout::{checked_payout, sample_groups};
use crate::{
    LanguageModel, Moments, Prompt, Purpose, RandomKey, Result, Reward, Sample, Sampling, Sequence, largest,
};

pub struct Trial<'a> {
    pub reference: &'a dyn LanguageModel,
    pub reward: &'a dyn Reward,
    pub sampling: Sampling,
    /// Responses to each prompt.
    pub group: usize,
    pub seed: u64,
}

impl Trial<'_> {
    /// A group for each prompt. Every policy gets the same random numbers for the same prompt.
    pub fn samples(&self, policy: &dyn LanguageModel, prompts: &[Prompt]) -> Result<Vec<Sample>> {
        let (ids, key) = (
            Vec::from_iter(prompts.iter().map(|prompt| prompt.id)),
            RandomKey::new(self.seed, Purpose::Evaluation),
        );
        let episodes = sample_groups(policy, &Vec::from_iter(prompts), &ids, self.group, self.sampling, key)?;
        let rewards = checked_payout(self.reward, &episodes)?.totals;
        let sequences: Vec<Sequence> = episodes.iter().map(|episode| episode.sequence()).collect();
        let theirs = self.reference.log_probs(&Vec::from_iter(&sequences), self.sampling.temperature)?;
        let samples = episodes.into_iter().zip(rewards).zip(theirs).map(|((episode, reward), theirs)| {
            let kl = episode.response.log_probs.iter().zip(theirs).map(|(ours, theirs)| ours - theirs).sum();
            Sample { episode, reward: Some(reward), kl }
        });
        Ok(samples.collect())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gap {
    /// Zero at π*. In expectation a lower bound on KL(π ‖ π*), which tightens as the group grows.
    pub nats: f64,
    /// How many of the group's samples carry the estimate of Z. Near 1, the bound is loose.
    pub effective_samples: f64,
}

/// From a policy's responses to one prompt.
pub fn gap(group: &[Sample], beta: f64) -> Gap {
    let log_weights = || group.iter().map(|sample| sample.reward.unwrap_or(0.0) / beta - sample.kl);
    let largest = largest(log_weights());
    let sum_of_powers = |power: f64| log_weights().map(|w| (power * (w - largest)).exp()).sum::<f64>();
    let log_partition = largest + (sum_of_powers(1.0) / group.len() as f64).ln();
    Gap {
        nats: log_partition - log_weights().collect::<Moments>().mean(),
        effective_samples: sum_of_powers(1.0).powi(2) / sum_of_powers(2.0),
    }
}

/// How often one of `ours` beats one of `theirs`, with a tie as half. Those at the same index were drawn with the same
/// random numbers, and are not compared.
pub fn win_rate(ours: &[f64], theirs: &[f64]) -> f64 {
    let contests = ours.iter().enumerate().flat_map(|(index, ours)| {
        let others = theirs.iter().enumerate().filter(move |&(other, _)| other != index);
        others.map(move |(_, theirs)| if ours == theirs { 0.5 } else { f64::from(ours > theirs) })
    });
    contests.collect::<Moments>().mean()
}

/// The 95% interval of the values' mean, by Student's t. One value has none.
pub fn interval(values: Moments) -> Option<[f64; 2]> {
    let quantile = match values.count() as usize {
        0 | 1 => return None,
        count @ 2..=5 => [12.706, 4.303, 3.182, 2.776][count - 2],
        // Fisher's expansion about the normal quantile.
        count => {
            1.96 + [2.3723, 2.8225, 2.5558]
                .iter()
                .rev()
                .fold(0.0, |sum, term| (sum + term) / (count - 1) as f64)
        }
    };
    let reach = quantile * values.spread() / values.count().sqrt();
    Some([values.mean() - reach, values.mean() + reach])
}
