//! Proximal policy optimisation (PPO), with four models: policy, reference, reward and critic.
//!
//! One step:
//! 1. samples a rollout from the current policy, π_old;
//! 2. gives each token the reward −β·log(π_old/π_ref), and adds the response's reward to the last token's;
//! 3. computes advantages and returns from the critic's values, by generalised advantage estimation (GAE);
//! 4. for several epochs of minibatches, updates the policy on the clipped surrogate objective, and the
//!    critic on its squared error against the returns.

mod metrics;
mod settings;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
pub use settings::{PretrainingMix, Settings};

use self::metrics::{Metrics, explained_variance};
use crate::advantage::{Variation, gae, whitened};
use crate::error::require_reference;
use crate::loss::{ClipRange, clipped_value};
use crate::order::RowStream;
use crate::rollout::{Rollout, RolloutSampler};
use crate::sft::learn_next_tokens;
use crate::surrogate::{Clipping, SurrogateLoss};
use crate::{
    Actor, Algorithm, Critic, Environment, Error, LanguageModel, Moments, Plan, Policy, Prompt, Purpose,
    RandomKey, Result, Reward, Sequence, Steering, Step,
};

pub struct Ppo<'a, P, C> {
    pub policy: &'a mut P,
    /// May be `None` if β is 0. No `kl` is reported then.
    pub reference: Option<&'a dyn LanguageModel>,
    pub reward: &'a dyn Reward,
    pub environment: &'a dyn Environment,
    pub critic: &'a mut C,
    pub prompts: &'a [Prompt],
    pub held_out: &'a [Prompt],
    /// The rows for `settings.pretraining`.
    pub pretraining_text: &'a [Sequence],
    pub settings: Settings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    #[serde(flatten)]
    pub steering: Steering,
    pub pretraining_rows_seen: u64,
}

/// A trajectory, ready to train on. Each list has one number for each of the policy's tokens.
struct Experience<'a> {
    sequence: &'a Sequence,
    old_log_probs: &'a [f64],
    old_values: Vec<f64>,
    advantages: Vec<f64>,
    returns: Vec<f64>,
}

impl<P: Policy, C: Critic> Algorithm for Ppo<'_, P, C> {
    type State = State;
    type Model = P;

    fn step(&mut self, state: &mut State, step: &mut Step) -> Result<()> {
        let settings = self.settings;
        let temperature = settings.sampling.temperature;
        let beta = state.steering.beta.unwrap_or(settings.beta);
        let mut rollout = self.sampler().rollout(self.prompts, settings.responses_per_prompt, step)?;
        if !settings.scale_with_kl {
            let rewards_differ = rollout.rewards().across_ranks(step.ranks)?.variance() > 0.0;
            state.steering.remove_rounding(&mut rollout, rewards_differ, self.policy, temperature, step)?;
        }
        let batch = self.estimate_advantages(&rollout, beta, step)?;

        if settings.max_step_kl.is_some() {
            state.steering.limit_rate(step);
        }
        let mut surrogate =
            SurrogateLoss::new(Clipping::Objective, ClipRange::symmetric(settings.clip_range));
        let mut metrics = Metrics::default();
        for epoch in 0..settings.epochs {
            for minibatch in step.minibatches(&batch, self.group_size(), settings.minibatches, epoch)? {
                self.update_policy(&minibatch, &mut surrogate, &mut metrics, state, step)?;
                self.update_critic(&minibatch, &mut metrics, step)?;
            }
        }

        if let Some(limit) = settings.max_step_kl {
            state.steering.adapt_rate(limit, &rollout, self.policy, temperature, step)?;
        }
        if let Some(controller) = settings.adaptive_kl {
            state.steering.adapt_beta(controller, beta, &rollout, step)?;
        }
        step.record("beta", beta);
        surrogate.record(step)?;
        metrics.record(step)
    }

    fn evaluate(&self, step: &mut Step) -> Result<()> {
        self.sampler().evaluate(self.held_out, step)
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        if self.settings.pretraining.is_some() && self.pretraining_text.is_empty() {
            return Err(Error::NoRows);
        }
        self.settings.check(plan)?;
        require_reference(self.reference.is_some(), self.settings.beta)
    }

    fn model(&self) -> &P {
        self.policy
    }

    fn rows(&self) -> usize {
        self.prompts.len()
    }

    fn estimated_tokens(&self, row: usize) -> usize {
        self.settings.sampling.estimated_tokens(&self.prompts[row], self.group_size())
    }

    fn held_out_rows(&self) -> usize {
        self.held_out.len()
    }

    fn group_size(&self) -> usize {
        self.settings.responses_per_prompt
    }
}

impl<P: Policy, C: Critic> Ppo<'_, P, C> {
    fn sampler(&self) -> RolloutSampler<'_> {
        let actor =
            Actor { model: self.policy, environment: self.environment, sampling: self.settings.sampling };
        RolloutSampler { actor, reference: self.reference, reward: Some(self.reward) }
    }

    /// Computes each token's advantage and return by GAE.
    fn estimate_advantages<'r>(
        &self,
        rollout: &'r Rollout,
        beta: f64,
        step: &mut Step,
    ) -> Result<Vec<Experience<'r>>> {
        let settings = &self.settings;
        let values = self.critic.values(&rollout.batch())?;
        let mut batch = Vec::with_capacity(rollout.len());
        let mut task_rewards = Moments::default();
        for (i, old_values) in values.into_iter().enumerate() {
            let penalty = if rollout.trajectories[i].ended() { 0.0 } else { settings.missing_end_penalty };
            // Subtracting the reward model's mean score leaves the optimum as it is, and keeps the returns near 0.
            let reward = rollout.reward(i) - self.reward.center() - penalty;
            task_rewards.add(reward);
            let rewards = token_rewards(rollout.token_kls(i), beta, reward);
            let advantages = gae(&rewards, &old_values, settings.gamma, settings.lambda);
            let returns =
                advantages.iter().zip(&old_values).map(|(advantage, value)| advantage + value).collect();
            batch.push(Experience {
                sequence: &rollout.sequences[i],
                old_log_probs: rollout.old_log_probs(i),
                old_values,
                advantages,
                returns,
            });
        }

        // These statistics are over every token of the step, on all ranks.
        let advantages = batch.iter().flat_map(|experience| &experience.advantages);
        let advantage_moments = advantages.copied().collect::<Moments>().across_ranks(step.ranks)?;
        let returns = batch.iter().flat_map(|experience| &experience.returns);
        let return_moments = returns.copied().collect::<Moments>().across_ranks(step.ranks)?;
        step.record("val/explained_variance", explained_variance(advantage_moments, return_moments));

        if settings.whiten_advantages {
            // Where the rewards are equal, whitening would make the KL penalty as strong as any reward.
            let penalties: Moments = (0..rollout.len()).map(|i| beta * rollout.kl(i)).collect();
            let variation =
                Variation::of(task_rewards.across_ranks(step.ranks)?, penalties.across_ranks(step.ranks)?);
            let magnifies_kl = variation.is_mostly_kl() && advantage_moments.standard_deviation() < 1.0;
            let only_centre = magnifies_kl && !settings.scale_with_kl;
            for advantage in batch.iter_mut().flat_map(|experience| &mut experience.advantages) {
                *advantage = if only_centre {
                    *advantage - advantage_moments.mean()
                } else {
                    whitened(*advantage, advantage_moments)
                };
            }
        }
        Ok(batch)
    }

    /// Takes one optimiser step on the mean of −min(ρ·A, clip(ρ, 1 − ε, 1 + ε)·A), where ρ = π/π_old.
    fn update_policy(
        &mut self,
        minibatch: &[&Experience],
        surrogate: &mut SurrogateLoss,
        metrics: &mut Metrics,
        state: &mut State,
        step: &mut Step,
    ) -> Result<()> {
        let sequences: Vec<&Sequence> = minibatch.iter().map(|experience| experience.sequence).collect();
        let token_count = step.trained_tokens(&sequences)?;
        let mut loss_sum = 0.0;
        // The closure returns ∂loss/∂log π for one token, and the model backpropagates it.
        self.policy.learn_tokens(&sequences, self.settings.sampling.temperature, &mut |at, score| {
            let Experience { old_log_probs, advantages, .. } = minibatch[at.sequence];
            let loss = surrogate.token_loss(score, old_log_probs[at.token], advantages[at.token]);
            loss_sum += loss.value;
            loss.derivative / token_count
        })?;
        let mut loss = step.sum(loss_sum)? / token_count;
        metrics.policy_loss.add(loss);

        if let Some(mix) = self.settings.pretraining {
            let pretraining_loss = self.learn_pretraining_text(mix, state, step)?;
            metrics.pretraining_loss.add(pretraining_loss);
            loss += mix.coefficient * pretraining_loss;
        }
        let gradient_norm = step.update(self.policy, loss)?;
        surrogate.add_update(loss, gradient_norm);
        Ok(())
    }

    /// Takes one optimiser step on the mean of ½(V − return)², with V clipped around its old value.
    fn update_critic(
        &mut self,
        minibatch: &[&Experience],
        metrics: &mut Metrics,
        step: &mut Step,
    ) -> Result<()> {
        let sequences: Vec<&Sequence> = minibatch.iter().map(|experience| experience.sequence).collect();
        let token_count = step.trained_tokens(&sequences)?;
        let clip_range = self.settings.value_clip_range;
        let mut loss_sum = 0.0;
        self.critic.learn_values(&sequences, &mut |at, value| {
            let Experience { old_values, returns, .. } = minibatch[at.sequence];
            let loss = clipped_value(value, old_values[at.token], returns[at.token], clip_range);
            metrics.value_clip_fraction.add_flag(loss.clipped);
            loss_sum += loss.term.value;
            loss.term.derivative / token_count
        })?;
        let loss = step.sum(loss_sum)? / token_count;
        metrics.value_loss.add(loss);

        let learning_rate = self.settings.critic_learning_rate.unwrap_or(step.plan.schedule.peak);
        let gradient_norm = step.update_at(learning_rate, self.critic, loss)?;
        metrics.critic_gradient_norm.add(gradient_norm);
        Ok(())
    }

    /// Adds the gradient of the next-token loss on the next rows of pretraining text, as InstructGPT's
    /// PPO-ptx does. Returns that loss before it is multiplied by its coefficient.
    fn learn_pretraining_text(&mut self, mix: PretrainingMix, state: &mut State, step: &Step) -> Result<f64> {
        let text = self.pretraining_text;
        let key = RandomKey::new(step.plan.seed, Purpose::PretrainingOrder);
        let rows = RowStream::new(text.len(), Some(key)).take(state.pretraining_rows_seen, mix.rows);
        state.pretraining_rows_seen += mix.rows as u64;

        let places = step.ranks.share(rows.iter().map(|&row| text[row].tokens().len()));
        let batch: Vec<&Sequence> = places.iter().map(|&place| &text[rows[place]]).collect();
        let (loss, _entropy) = learn_next_tokens(self.policy, &batch, mix.coefficient, step)?;
        Ok(loss.across_ranks(step.ranks)?.mean())
    }
}

/// Each token's reward: the KL penalty −β·log(π_old/π_ref), plus the response's reward at the last token.
pub fn token_rewards(token_kls: impl Iterator<Item = f64>, beta: f64, reward: f64) -> Vec<f64> {
    let mut rewards: Vec<f64> = token_kls.map(|kl| -beta * kl).collect();
    if let Some(last) = rewards.last_mut() {
        *last += reward;
    }
    rewards
}
