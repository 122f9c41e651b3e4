//! How far a policy is from π*, estimated from its own samples.
//!
//! KL(π ‖ π*) = log Z − J/β. With w = r/β − log(π/π_ref), the mean of w estimates J/β, and the mean of
//! e^w estimates Z.

use crate::distance::{PairedSample, ScoredResponse};
use crate::reward::checked_rewards;
use crate::statistics::t_quantile;
use crate::{
    Actor, Environment, LanguageModel, Moments, Prompt, Purpose, RandomKey, Result, Reward, Sample, Sampling,
    Sequence, Solo, Trajectory, largest,
};

/// Samples policies on the same prompts, and scores them against one reference and one reward.
pub struct Evaluator<'a> {
    pub reference: &'a dyn LanguageModel,
    pub reward: &'a dyn Reward,
    pub environment: &'a dyn Environment,
    pub sampling: Sampling,
    /// The number of responses to each prompt.
    pub group: usize,
    pub seed: u64,
}

impl Evaluator<'_> {
    /// Samples a group of responses to each prompt. Every policy gets the same random numbers for a prompt.
    pub fn samples(&self, policy: &dyn LanguageModel, prompts: &[Prompt]) -> Result<Vec<Sample>> {
        let prompts: Vec<&Prompt> = prompts.iter().collect();
        let ids: Vec<usize> = prompts.iter().map(|prompt| prompt.id).collect();
        let key = RandomKey::new(self.seed, Purpose::Evaluation);
        let actor = Actor { model: policy, environment: self.environment, sampling: self.sampling };
        let trajectories = actor.sample_groups(&prompts, &ids, self.group, key, &Solo)?;
        let rewards = checked_rewards(self.reward, &trajectories)?.totals;
        if self.sampling.temperature == 0.0 {
            // Greedy responses have no probabilities.
            let greedy = |(trajectory, reward)| Sample { trajectory, reward: Some(reward), kl: f64::NAN };
            return Ok(trajectories.into_iter().zip(rewards).map(greedy).collect());
        }
        let sequences: Vec<Sequence> = trajectories.iter().map(Trajectory::sequence).collect();
        let reference_log_probs =
            self.reference.log_probs(&Vec::from_iter(&sequences), self.sampling.temperature)?;

        let mut samples = Vec::with_capacity(trajectories.len());
        for (index, trajectory) in trajectories.into_iter().enumerate() {
            let log_probs = trajectory.log_probs();
            let token_kls = log_probs
                .iter()
                .zip(&reference_log_probs[index])
                .map(|(policy, reference)| policy - reference);
            samples.push(Sample { trajectory, reward: Some(rewards[index]), kl: token_kls.sum() });
        }
        Ok(samples)
    }

    /// Joins a policy's samples with the reference's to the same prompts, which the policy then scores too.
    pub fn paired(
        &self,
        policy: &dyn LanguageModel,
        of_policy: &[Sample],
        of_reference: &[Sample],
    ) -> Result<Vec<PairedSample>> {
        let sequences = Vec::from_iter(of_reference.iter().map(|sample| sample.trajectory.sequence()));
        let log_probs = policy.log_probs(&Vec::from_iter(&sequences), self.sampling.temperature)?;
        let mut pairs = Vec::with_capacity(of_policy.len());
        for ((ours, theirs), log_probs) in of_policy.iter().zip(of_reference).zip(log_probs) {
            let log_ratio = log_probs.iter().sum::<f64>() - theirs.trajectory.log_probs().iter().sum::<f64>();
            let reference = ScoredResponse { log_ratio, ..theirs.into() };
            pairs.push(PairedSample { policy: ours.into(), reference });
        }
        Ok(pairs)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gap {
    /// Zero at π*. In expectation a lower bound on KL(π ‖ π*), which tightens as the group grows.
    pub nats: f64,
    /// The effective sample size of the estimate of Z. When it is near 1, the bound is loose.
    pub effective_samples: f64,
}

/// Estimates KL(π ‖ π*) from a policy's responses to one prompt.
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

/// How often one of `ours` beats one of `theirs`, where a tie counts as half. Rewards at the same index are
/// not compared, because their responses were drawn with the same random numbers. A lone one is, since it
/// is a greedy response.
pub fn win_rate(ours: &[f64], theirs: &[f64]) -> f64 {
    let mut wins = Moments::default();
    for (i, our_reward) in ours.iter().enumerate() {
        for (j, their_reward) in theirs.iter().enumerate() {
            if i != j || ours.len() == 1 {
                wins.add(if our_reward == their_reward { 0.5 } else { f64::from(our_reward > their_reward) });
            }
        }
    }
    wins.mean()
}

/// The chance that `k` of the `responses`, drawn without replacement, include one of those that passed. It is the
/// unbiased estimate of pass@k of Chen et al. (2021).
pub fn pass_at_k(responses: usize, passed: usize, k: usize) -> f64 {
    let fails_too =
        |drawn: usize| (responses - passed).saturating_sub(drawn) as f64 / (responses - drawn) as f64;
    1.0 - (0..k).map(fails_too).product::<f64>()
}

/// The 95% confidence interval of the values' mean, by Student's t. It takes at least two values.
pub fn interval(values: Moments) -> Option<[f64; 2]> {
    let quantile = t_quantile(0.975, values.count() - 1.0)?;
    let half_width = quantile * values.standard_deviation() / values.count().sqrt();
    Some([values.mean() - half_width, values.mean() + half_width])
}
