//! Sampling a step's responses and scoring them: the first half of every on-policy method.

use crate::reward::rewards_on_all_ranks;
use crate::{
    Actor, LanguageModel, Moments, PerToken, Prompt, Purpose, Result, Reward, Rewards, Sample, Sequence,
    Step, Trajectory,
};

/// How far a token's log-probability can differ between two float32 passes over equal weights.
pub(crate) const LOG_PROB_ROUNDING: f64 = 1e-5;

/// Trajectories sampled from π_old, with those of one prompt next to each other.
///
/// Everything here that is per token counts the policy's tokens only.
pub(crate) struct Rollout {
    pub trajectories: Vec<Trajectory>,
    pub sequences: Vec<Sequence>,
    old_log_probs: PerToken,
    /// `None` if the method has no reference.
    reference_log_probs: Option<PerToken>,
    /// `None` if the method has no reward.
    rewards: Option<Rewards>,
}

/// The models and settings that make a rollout.
pub(crate) struct RolloutSampler<'a> {
    pub actor: Actor<'a>,
    pub reference: Option<&'a dyn LanguageModel>,
    pub reward: Option<&'a dyn Reward>,
}

impl RolloutSampler<'_> {
    /// Samples and scores `group` responses to each of the step's prompts, and records their metrics.
    pub fn rollout(&self, prompts: &[Prompt], group: usize, step: &mut Step) -> Result<Rollout> {
        let trajectories = self.sample(prompts, group, Purpose::Sampling, step)?;
        self.score(trajectories, step)
    }

    /// Records the same metrics for one response to each held-out prompt.
    pub fn evaluate(&self, prompts: &[Prompt], step: &mut Step) -> Result<()> {
        let trajectories = self.sample(prompts, 1, Purpose::Evaluation, step)?;
        self.score(trajectories, step)?;
        Ok(())
    }

    fn sample(
        &self,
        prompts: &[Prompt],
        group: usize,
        purpose: Purpose,
        step: &Step,
    ) -> Result<Vec<Trajectory>> {
        let prompts = step.select(prompts);
        self.actor.sample_groups(&prompts, step.places, group, step.key(purpose), step.ranks)
    }

    /// Runs the reference and the reward over the trajectories, and records their metrics.
    pub fn score(&self, trajectories: Vec<Trajectory>, step: &mut Step) -> Result<Rollout> {
        let mut rollout = Rollout {
            sequences: trajectories.iter().map(Trajectory::sequence).collect(),
            old_log_probs: trajectories.iter().map(Trajectory::log_probs).collect(),
            trajectories,
            reference_log_probs: None,
            rewards: None,
        };
        if let Some(reference) = self.reference {
            rollout.reference_log_probs =
                Some(reference.log_probs(&rollout.batch(), self.actor.sampling.temperature)?);
        }
        if let Some(reward) = self.reward {
            rollout.rewards = Some(rewards_on_all_ranks(reward, &rollout.trajectories, step.ranks)?);
        }
        rollout.record(step)?;
        Ok(rollout)
    }
}

impl Rollout {
    pub fn len(&self) -> usize {
        self.trajectories.len()
    }

    /// The sequences, in the form that a model takes them.
    pub fn batch(&self) -> Vec<&Sequence> {
        self.sequences.iter().collect()
    }

    /// log π_old of each token of a trajectory, as the sampler computed it.
    pub fn old_log_probs(&self, index: usize) -> &[f64] {
        &self.old_log_probs[index]
    }

    /// log π_ref of each token of a trajectory. Without a reference it is log π_old, so that the KL is zero.
    pub fn reference_log_probs(&self, index: usize) -> &[f64] {
        &self.reference_log_probs.as_ref().unwrap_or(&self.old_log_probs)[index]
    }

    /// log(π_old/π_ref) of each token of a trajectory.
    pub fn token_kls(&self, index: usize) -> impl Iterator<Item = f64> + '_ {
        self.old_log_probs(index)
            .iter()
            .zip(self.reference_log_probs(index))
            .map(|(old, reference)| old - reference)
    }

    /// A trajectory's estimate of KL(π_old ‖ π_ref).
    pub fn kl(&self, index: usize) -> f64 {
        self.token_kls(index).sum()
    }

    pub fn kls(&self) -> Moments {
        (0..self.len()).map(|index| self.kl(index)).collect()
    }

    /// For each token, ½·log²(π/π_old), whose mean estimates the KL between π_old and `policy`.
    pub fn token_kls_to(&self, policy: &dyn LanguageModel, temperature: f64) -> Result<Moments> {
        let log_probs = policy.log_probs(&self.batch(), temperature)?;
        let tokens = log_probs.iter().flatten().zip(self.old_log_probs.iter().flatten());
        Ok(tokens.map(|(new, old)| 0.5 * (new - old).powi(2)).collect())
    }

    /// Tests whether `policy` is the reference, by scoring the rollout just as the reference did. If it is, those
    /// scores replace the sampler's, and so every KL becomes exactly zero.
    pub fn zero_kl_if_at_reference(
        &mut self,
        policy: &dyn LanguageModel,
        temperature: f64,
        step: &mut Step,
    ) -> Result<bool> {
        let Some(reference_log_probs) = &self.reference_log_probs else { return Ok(false) };
        let log_probs = policy.log_probs(&self.batch(), temperature)?;
        let tokens = log_probs.iter().flatten().zip(reference_log_probs.iter().flatten());
        let differing = tokens.filter(|(ours, theirs)| (*ours - *theirs).abs() > LOG_PROB_ROUNDING).count();
        if step.total(differing)? > 0.0 {
            return Ok(false);
        }
        self.old_log_probs = reference_log_probs.clone();
        self.record(step)?;
        Ok(true)
    }

    pub fn rewards(&self) -> Moments {
        (0..self.len()).map(|index| self.reward(index)).collect()
    }

    /// A trajectory's reward, or zero if the method has none.
    pub fn reward(&self, index: usize) -> f64 {
        self.rewards.as_ref().map_or(0.0, |rewards| rewards.totals[index])
    }

    fn record(&self, step: &mut Step) -> Result<()> {
        if let Some(rewards) = &self.rewards {
            record_rewards(rewards, step)?;
        }
        if self.reference_log_probs.is_some() {
            step.record_mean("kl", self.kls())?;
        }
        let lengths = self.trajectories.iter().map(|trajectory| trajectory.policy_tokens().len() as f64);
        step.record_mean("completions/mean_length", lengths.collect())?;
        let truncated = self.trajectories.iter().map(|trajectory| f64::from(!trajectory.ended()));
        step.record_mean("completions/clipped_ratio", truncated.collect())?;
        step.record_tokens("num_tokens", &self.sequences)?;
        step.report.samples = (0..self.len()).map(|index| self.sample(index)).collect();
        Ok(())
    }

    fn sample(&self, index: usize) -> Sample {
        Sample {
            trajectory: self.trajectories[index].clone(),
            reward: self.rewards.as_ref().map(|rewards| rewards.totals[index]),
            kl: self.kl(index),
        }
    }
}

fn record_rewards(rewards: &Rewards, step: &mut Step) -> Result<()> {
    for (name, values) in &rewards.parts {
        let values = values.across_ranks(step.ranks)?;
        if values.count() > 0.0 {
            step.record(&format!("rewards/{name}/mean"), values.mean());
            step.record(&format!("rewards/{name}/std"), values.standard_deviation());
        }
    }
    let totals = rewards.totals.iter().copied().collect::<Moments>().across_ranks(step.ranks)?;
    step.record("reward", totals.mean());
    step.record("reward_std", totals.standard_deviation());
    Ok(())
}
