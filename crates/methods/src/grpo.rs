//! RLOO and GRPO: PPO's clipped update, with a group of responses to each prompt in place of a critic.

mod objective;
mod settings;

pub use settings::{Aggregation, KlEstimator, KlPenalty, KlPlace, RatioLevel, Scale, Settings};

pub use crate::surrogate::Clipping;

use self::objective::Objective;
use crate::advantage::{Variation, within_group};
use crate::error::require_reference;
use crate::rollout::{LOG_PROB_ROUNDING, Rollout, RolloutSampler};
use crate::surrogate::SurrogateLoss;
use crate::{
    Actor, Algorithm, Environment, LanguageModel, Moments, Plan, Policy, Prompt, Ranks, Result, Reward,
    Steering, Step,
};

/// Added to a standard deviation before dividing by it.
const STANDARD_DEVIATION_EPSILON: f64 = 1e-4;

pub struct Grpo<'a, P> {
    pub policy: &'a mut P,
    /// May be `None` if β is 0. No `kl` is reported then.
    pub reference: Option<&'a dyn LanguageModel>,
    pub reward: &'a dyn Reward,
    pub environment: &'a dyn Environment,
    pub prompts: &'a [Prompt],
    pub held_out: &'a [Prompt],
    pub settings: Settings,
}

impl<P: Policy> Algorithm for Grpo<'_, P> {
    /// Format 1 stored no state.
    type State = Option<Steering>;
    type Model = P;

    fn step(&mut self, state: &mut Self::State, step: &mut Step) -> Result<()> {
        let Settings { sampling, group, adaptive_kl, max_step_kl, .. } = self.settings;
        let steering = state.get_or_insert_default();
        let beta = steering.beta.unwrap_or(self.settings.beta);
        let mut rollout = self.sampler().rollout(self.prompts, group, step)?;
        let equal_groups =
            step.record_mean("frac_reward_zero_std", groups_with_equal_rewards(&rollout, group))?;
        if !self.settings.scale_with_kl {
            steering.remove_rounding(
                &mut rollout,
                equal_groups < 1.0,
                self.policy,
                sampling.temperature,
                step,
            )?;
        }
        let advantages = self.advantages(&rollout, beta, step)?;

        if max_step_kl.is_some() {
            steering.limit_rate(step);
        }
        let objective =
            Objective { settings: self.settings, beta, rollout: &rollout, advantages: &advantages };
        let mut surrogate = SurrogateLoss::new(self.settings.clipping, self.settings.clip_range);
        let responses = Vec::from_iter(0..rollout.len());
        for pass in 0..self.settings.iterations {
            let minibatches = match self.settings.minibatches {
                1 => vec![Vec::from_iter(&responses)],
                count => step.minibatches(&responses, group, count, pass)?,
            };
            for minibatch in minibatches {
                let minibatch = Vec::from_iter(minibatch.into_iter().copied());
                let loss = objective.learn(self.policy, &minibatch, &mut surrogate, step)?;
                let gradient_norm = step.update(self.policy, loss)?;
                surrogate.add_update(loss, gradient_norm);
            }
        }

        if let Some(limit) = max_step_kl {
            steering.adapt_rate(limit, &rollout, self.policy, sampling.temperature, step)?;
        }
        if let Some(controller) = adaptive_kl {
            steering.adapt_beta(controller, beta, &rollout, step)?;
            step.record("beta", beta);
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

    fn estimated_tokens(&self, row: usize) -> usize {
        self.settings.sampling.estimated_tokens(&self.prompts[row], self.group_size())
    }

    fn held_out_rows(&self) -> usize {
        self.held_out.len()
    }

    fn group_size(&self) -> usize {
        self.settings.group
    }
}

impl<P: Policy> Grpo<'_, P> {
    fn sampler(&self) -> RolloutSampler<'_> {
        let actor =
            Actor { model: self.policy, environment: self.environment, sampling: self.settings.sampling };
        RolloutSampler { actor, reference: self.reference, reward: Some(self.reward) }
    }

    /// Each response's advantage over the others in its group.
    fn advantages(&self, rollout: &Rollout, beta: f64, step: &Step) -> Result<Vec<f64>> {
        let settings = &self.settings;
        let beta_in_reward = if settings.kl == KlPenalty::RewardK1 { beta } else { 0.0 };
        let rewards: Vec<PenalisedReward> = (0..rollout.len())
            .map(|i| PenalisedReward { task: rollout.reward(i), penalty: beta_in_reward * rollout.kl(i) })
            .collect();
        let batch_moments = RewardMoments::of(&rewards).across_ranks(step.ranks)?;

        let mut advantages = Vec::with_capacity(rewards.len());
        for (group, sequences) in rewards.chunks(settings.group).zip(rollout.sequences.chunks(settings.group))
        {
            // The KL penalty carries each token's rounding error into the reward.
            let longest = sequences.iter().map(|sequence| sequence.trained_count()).max().unwrap_or(0);
            let resolution = beta_in_reward * LOG_PROB_ROUNDING * longest as f64;
            let totals: Vec<f64> = group.iter().map(PenalisedReward::total).collect();
            let centred = within_group(&totals, settings.baseline, resolution);

            let divisor = self.divisor(RewardMoments::of(group), batch_moments);
            advantages.extend(centred.iter().map(|advantage| advantage / divisor));
        }
        Ok(advantages)
    }

    /// What a group's advantages are divided by. Any positive number leaves π* a fixed point.
    fn divisor(&self, group: RewardMoments, batch: RewardMoments) -> f64 {
        let moments = match self.settings.scale {
            Scale::Group => group,
            Scale::Batch => batch,
            Scale::None => return 1.0,
        };
        if self.settings.scale_with_kl {
            return moments.total.standard_deviation() + STANDARD_DEVIATION_EPSILON;
        }
        let variation = moments.variation();
        let divisor = variation.task.max(variation.penalty) + STANDARD_DEVIATION_EPSILON;
        if group.variation().is_mostly_kl() { divisor.max(1.0) } else { divisor }
    }
}

/// The two parts of a response's reward.
struct PenalisedReward {
    task: f64,
    penalty: f64,
}

impl PenalisedReward {
    fn total(&self) -> f64 {
        self.task - self.penalty
    }
}

#[derive(Clone, Copy)]
struct RewardMoments {
    task: Moments,
    penalty: Moments,
    total: Moments,
}

impl RewardMoments {
    fn of(rewards: &[PenalisedReward]) -> Self {
        Self {
            task: rewards.iter().map(|reward| reward.task).collect(),
            penalty: rewards.iter().map(|reward| reward.penalty).collect(),
            total: rewards.iter().map(PenalisedReward::total).collect(),
        }
    }

    fn across_ranks(self, ranks: &dyn Ranks) -> Result<Self> {
        Ok(Self {
            task: self.task.across_ranks(ranks)?,
            penalty: self.penalty.across_ranks(ranks)?,
            total: self.total.across_ranks(ranks)?,
        })
    }

    fn variation(self) -> Variation {
        Variation::of(self.task, self.penalty)
    }
}

/// For each group, 1 if all its responses got the same reward, and 0 if not.
fn groups_with_equal_rewards(rollout: &Rollout, group: usize) -> Moments {
    let rewards: Vec<f64> = (0..rollout.len()).map(|i| rollout.reward(i)).collect();
    rewards.chunks(group).map(|group| f64::from(group.iter().all(|&reward| reward == group[0]))).collect()
}
