//! RLOO and GRPO: PPO's clipped update, with a group of responses to each prompt in place of a critic.

mod settings;

pub use settings::{Aggregation, KlEstimator, KlPenalty, KlPlace, Scale, Settings};

use crate::advantage::within_group;
use crate::error::require_reference;
use crate::loss::{Term, kl_k2, kl_k3};
use crate::rollout::{Rollout, RolloutSampler};
use crate::surrogate::Surrogate;
use crate::{Algorithm, LanguageModel, Moments, Plan, Policy, Prompt, Result, Reward, Step};

/// Added to a standard deviation before dividing by it.
const SPREAD_FLOOR: f64 = 1e-4;
/// How far a token's log-probability can differ between two float32 passes over equal weights.
const LOG_PROB_ROUNDING: f64 = 1e-5;

pub struct Grpo<'a, P> {
    pub policy: &'a mut P,
    /// May be `None` if β is 0. No `kl` is reported then.
    pub reference: Option<&'a dyn LanguageModel>,
    pub reward: &'a dyn Reward,
    pub prompts: &'a [Prompt],
    pub held_out: &'a [Prompt],
    pub settings: Settings,
}

impl<P: Policy> Algorithm for Grpo<'_, P> {
    type State = ();
    type Model = P;

    fn step(&mut self, _: &mut (), step: &mut Step) -> Result<()> {
        let Settings { beta, kl, sampling, group, .. } = self.settings;
        let rollout = self.sampler().rollout(self.prompts, group, step)?;
        let advantages = self.advantages(&rollout, step)?;
        let weights = self.token_weights(&rollout, step)?;

        let mut surrogate = Surrogate::new(self.settings.clip_range);
        for _ in 0..self.settings.iterations {
            let mut sum = 0.0;
            self.policy.learn_tokens(&rollout.batch(), sampling.temperature, &mut |at, score| {
                let i = at.sequence;
                let gain = surrogate.term(score, rollout.old_log_probs(i)[at.token], advantages[i]);
                let reference_log_prob = rollout.reference_log_probs(i)[at.token];
                let penalty = match kl {
                    KlPenalty::RewardK1 => Term::default(),
                    KlPenalty::LossK2 => kl_k2(score.log_prob, reference_log_prob),
                    KlPenalty::LossK3 => kl_k3(score.log_prob, reference_log_prob),
                };
                sum += weights[i] * (gain.value + beta * penalty.value);
                weights[i] * (gain.derivative + beta * penalty.derivative)
            })?;
            let loss = step.sum(sum)?;
            surrogate.updated(loss, step.update(self.policy, loss)?);
        }
        surrogate.record(step)
    }

    fn evaluate(&self, step: &mut Step) -> Result<()> {
        self.sampler().evaluate(self.held_out, step)
    }

    fn check(&self, plan: &Plan) -> Result<()> {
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
        self.settings.group
    }
}

impl<P: Policy> Grpo<'_, P> {
    fn sampler(&self) -> RolloutSampler<'_> {
        let sampling = self.settings.sampling;
        RolloutSampler { policy: self.policy, reference: self.reference, reward: Some(self.reward), sampling }
    }

    /// One for each response.
    fn advantages(&self, rollout: &Rollout, step: &mut Step) -> Result<Vec<f64>> {
        let settings = &self.settings;
        let kl_price = if settings.kl == KlPenalty::RewardK1 { settings.beta } else { 0.0 };
        let rewards: Vec<f64> =
            (0..rollout.len()).map(|i| rollout.reward(i) - kl_price * rollout.kl(i)).collect();
        let batch_spread =
            rewards.iter().copied().collect::<Moments>().over(step.ranks)?.standard_deviation();

        let mut advantages = Vec::with_capacity(rewards.len());
        let mut level_groups = Moments::default();
        for (group, sequences) in rewards.chunks(settings.group).zip(rollout.sequences.chunks(settings.group))
        {
            let longest = sequences.iter().map(|sequence| sequence.trained_count()).max().unwrap_or(0);
            let centred =
                within_group(group, settings.baseline, kl_price * LOG_PROB_ROUNDING * longest as f64);
            let divisor = match settings.scale {
                Scale::Group => {
                    group.iter().copied().collect::<Moments>().standard_deviation() + SPREAD_FLOOR
                }
                Scale::Batch => batch_spread + SPREAD_FLOOR,
                Scale::None => 1.0,
            };
            advantages.extend(centred.iter().map(|advantage| advantage / divisor));
        }
        for first in (0..rollout.len()).step_by(settings.group) {
            level_groups.add_flag(
                (first..first + settings.group).all(|i| rollout.reward(i) == rollout.reward(first)),
            );
        }
        step.record_mean("frac_reward_zero_std", level_groups)?;
        Ok(advantages)
    }

    /// For each response, the weight of one of its tokens in the step's loss.
    fn token_weights(&self, rollout: &Rollout, step: &Step) -> Result<Vec<f64>> {
        let (responses, tokens) = (step.total(rollout.len())?, step.trained_tokens(&rollout.batch())?);
        let divisor = |length: usize| match self.settings.aggregation {
            Aggregation::PerSequence => responses * length as f64,
            Aggregation::PerToken => tokens,
            Aggregation::Constant => responses * self.settings.sampling.max_tokens as f64,
        };
        Ok(rollout.sequences.iter().map(|sequence| 1.0 / divisor(sequence.trained_count())).collect())
    }
}
