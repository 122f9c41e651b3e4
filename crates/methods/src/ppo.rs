//! Proximal policy optimisation with four models: policy, reference, reward and critic.
//!
//! A step samples responses, charges each token β·(ℓ_old − ℓ_ref), pays the reward at the last token,
//! estimates advantages with the critic, and then makes several epochs of clipped updates.

mod settings;

use serde::{Deserialize, Serialize};
pub use settings::{PretrainingMix, Settings};

use crate::advantage::{generalised, whitened};
use crate::error::require_reference;
use crate::loss::{ClipRange, clipped_value};
use crate::order::RowStream;
use crate::rollout::{Rollout, RolloutSampler};
use crate::sft::learn_next_tokens;
use crate::surrogate::Surrogate;
use crate::{
    Algorithm, Critic, Error, LanguageModel, Moments, Plan, Policy, Prompt, Purpose, RandomKey, Result,
    Reward, Sequence, Step,
};

pub struct Ppo<'a, P, C> {
    pub policy: &'a mut P,
    /// May be `None` if β is 0. No `kl` is reported then.
    pub reference: Option<&'a dyn LanguageModel>,
    pub reward: &'a dyn Reward,
    pub critic: &'a mut C,
    pub prompts: &'a [Prompt],
    pub held_out: &'a [Prompt],
    /// The rows for `settings.pretraining`.
    pub pretraining_text: &'a [Sequence],
    pub settings: Settings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// Set once the KL controller has moved β.
    pub beta: Option<f64>,
    pub pretraining_rows_seen: u64,
}

/// What one response teaches, token by token.
struct Experience<'a> {
    sequence: &'a Sequence,
    old_log_probs: &'a [f64],
    old_values: Vec<f64>,
    advantages: Vec<f64>,
    returns: Vec<f64>,
}

/// −β·(ℓ_old − ℓ_ref) for each token, plus the response's reward at the last.
pub fn token_rewards(token_kls: impl Iterator<Item = f64>, beta: f64, reward: f64) -> Vec<f64> {
    let mut rewards: Vec<f64> = token_kls.map(|kl| -beta * kl).collect();
    if let Some(last) = rewards.last_mut() {
        *last += reward;
    }
    rewards
}

impl<P: Policy, C: Critic> Ppo<'_, P, C> {
    fn learn(&mut self, state: &mut State, step: &mut Step) -> Result<()> {
        let settings = self.settings;
        let beta = state.beta.unwrap_or(settings.beta);
        let rollout = self.sampler().rollout(self.prompts, settings.responses_per_prompt, step)?;
        let experience = self.experience(&rollout, beta, step)?;

        let mut surrogate = Surrogate::new(ClipRange::symmetric(settings.clip_range));
        let mut losses = Losses::default();
        for epoch in 0..settings.epochs {
            for minibatch in step.minibatches(&experience, self.group(), settings.minibatches, epoch)? {
                self.update_policy(&minibatch, &mut surrogate, &mut losses, state, step)?;
                self.update_critic(&minibatch, &mut losses, step)?;
            }
        }

        if let Some(control) = settings.adaptive_kl {
            let kls = rollout.kls().over(step.ranks)?;
            state.beta = Some(control.next_beta(beta, kls.mean(), kls.count()));
        }
        step.record("beta", beta);
        surrogate.record(step)?;
        losses.record(step)
    }

    fn sampler(&self) -> RolloutSampler<'_> {
        let sampling = self.settings.sampling;
        RolloutSampler { policy: self.policy, reference: self.reference, reward: Some(self.reward), sampling }
    }

    fn experience<'r>(
        &self,
        rollout: &'r Rollout,
        beta: f64,
        step: &mut Step,
    ) -> Result<Vec<Experience<'r>>> {
        let settings = &self.settings;
        let mut batch = Vec::with_capacity(rollout.len());
        for (i, old_values) in self.critic.values(&rollout.batch())?.into_iter().enumerate() {
            let penalty = if rollout.trajectories[i].ended() { 0.0 } else { settings.missing_end_penalty };
            let reward = rollout.reward(i) - self.reward.center() - penalty;
            let rewards = token_rewards(rollout.token_kls(i), beta, reward);
            let advantages = generalised(&rewards, &old_values, settings.gamma, settings.lambda);
            let returns =
                advantages.iter().zip(&old_values).map(|(advantage, value)| advantage + value).collect();
            let (sequence, old_log_probs) = (&rollout.sequences[i], rollout.old_log_probs(i));
            batch.push(Experience { sequence, old_log_probs, old_values, advantages, returns });
        }

        let advantages =
            batch.iter().flat_map(|e| &e.advantages).copied().collect::<Moments>().over(step.ranks)?;
        record_explained_variance(&batch, advantages, step)?;
        if settings.whiten_advantages {
            batch.iter_mut().flat_map(|e| &mut e.advantages).for_each(|a| *a = whitened(*a, advantages));
        }
        Ok(batch)
    }

    fn update_policy(
        &mut self,
        minibatch: &[&Experience],
        surrogate: &mut Surrogate,
        losses: &mut Losses,
        state: &mut State,
        step: &mut Step,
    ) -> Result<()> {
        let sequences: Vec<&Sequence> = minibatch.iter().map(|e| e.sequence).collect();
        let tokens = step.trained_tokens(&sequences)?;
        let mut sum = 0.0;
        self.policy.learn_tokens(&sequences, self.settings.sampling.temperature, &mut |at, score| {
            let e = minibatch[at.sequence];
            // −min(ρ·A, clip(ρ, 1 − ε, 1 + ε)·A), with ρ = π/π_old.
            let term = surrogate.term(score, e.old_log_probs[at.token], e.advantages[at.token]);
            sum += term.value;
            term.derivative / tokens
        })?;
        let mut loss = step.sum(sum)? / tokens;
        losses.policy.add(loss);

        if let Some(mix) = self.settings.pretraining {
            let text_loss = self.learn_pretraining_text(mix, state, step)?;
            losses.pretraining.add(text_loss);
            loss += mix.coefficient * text_loss;
        }
        surrogate.updated(loss, step.update(self.policy, loss)?);
        Ok(())
    }

    fn update_critic(
        &mut self,
        minibatch: &[&Experience],
        losses: &mut Losses,
        step: &mut Step,
    ) -> Result<()> {
        let sequences: Vec<&Sequence> = minibatch.iter().map(|e| e.sequence).collect();
        let tokens = step.trained_tokens(&sequences)?;
        let range = self.settings.value_clip_range;
        let mut sum = 0.0;
        self.critic.learn_values(&sequences, &mut |at, value| {
            let e = minibatch[at.sequence];
            let loss = clipped_value(value, e.old_values[at.token], e.returns[at.token], range);
            losses.values_clipped.add_flag(loss.clipped);
            sum += loss.term.value;
            loss.term.derivative / tokens
        })?;
        let loss = step.sum(sum)? / tokens;
        losses.value.add(loss);

        let rate = self.settings.critic_learning_rate.unwrap_or(step.plan.schedule.peak);
        losses.critic_norms.add(step.update_at(rate, self.critic, loss)?);
        Ok(())
    }

    fn learn_pretraining_text(&mut self, mix: PretrainingMix, state: &mut State, step: &Step) -> Result<f64> {
        let key = RandomKey::new(step.plan.seed, Purpose::PretrainingOrder);
        let rows = RowStream::new(self.pretraining_text.len(), Some(key))
            .take(state.pretraining_rows_seen, mix.rows);
        state.pretraining_rows_seen += mix.rows as u64;
        let text = self.pretraining_text;
        let places = step.ranks.share(rows.iter().map(|&row| text[row].tokens().len()));
        let batch: Vec<&Sequence> = places.iter().map(|&place| &text[rows[place]]).collect();
        let (loss, _) = learn_next_tokens(self.policy, &batch, mix.coefficient, step)?;
        Ok(loss.over(step.ranks)?.mean())
    }
}

impl<P: Policy, C: Critic> Algorithm for Ppo<'_, P, C> {
    type State = State;
    type Model = P;

    fn step(&mut self, state: &mut State, step: &mut Step) -> Result<()> {
        self.learn(state, step)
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

    fn cost(&self, row: usize) -> usize {
        self.settings.sampling.cost(&self.prompts[row], self.group())
    }

    fn held_out_rows(&self) -> usize {
        self.held_out.len()
    }

    fn group(&self) -> usize {
        self.settings.responses_per_prompt
    }
}

/// An advantage is a return less the critic's guess at it: what the critic left unexplained.
fn record_explained_variance(batch: &[Experience], advantages: Moments, step: &mut Step) -> Result<()> {
    let returns = batch.iter().flat_map(|e| &e.returns).copied().collect::<Moments>().over(step.ranks)?;
    let unexplained = if returns.variance() > 0.0 { advantages.variance() / returns.variance() } else { 1.0 };
    step.record("val/explained_variance", 1.0 - unexplained);
    Ok(())
}

/// A step's losses, update by update.
#[derive(Default)]
struct Losses {
    policy: Moments,
    value: Moments,
    pretraining: Moments,
    values_clipped: Moments,
    critic_norms: Moments,
}

impl Losses {
    fn record(self, step: &mut Step) -> Result<()> {
        step.record("loss/policy_avg", self.policy.mean());
        step.record("loss/value_avg", self.value.mean());
        step.record("val/grad_norm", self.critic_norms.mean());
        if self.pretraining.count() > 0.0 {
            step.record("loss/ptx_avg", self.pretraining.mean());
        }
        step.record_mean("val/clipfrac_avg", self.values_clipped).map(drop)
    }
}
