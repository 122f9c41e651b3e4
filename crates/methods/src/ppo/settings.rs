//! PPO's settings: their defaults, their checks, and what they make a run converge to.

use crate::error::{require, require_fraction, require_not_negative, require_positive};
use crate::{AdaptiveKl, Aim, Departure, Plan, Result, Sampling, Target};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// The coefficient of the KL penalty. With `adaptive_kl`, this is its initial value.
    pub beta: f64,
    pub adaptive_kl: Option<AdaptiveKl>,
    pub sampling: Sampling,
    pub responses_per_prompt: usize,
    /// The number of passes over each rollout.
    pub epochs: usize,
    /// The number of minibatches in each pass.
    pub minibatches: usize,
    /// ε in the clipped surrogate objective.
    pub clip_range: f64,
    /// How far a value may move from its old one before its loss is clipped.
    pub value_clip_range: Option<f64>,
    /// The discount factor.
    pub gamma: f64,
    /// GAE's λ.
    pub lambda: f64,
    pub whiten_advantages: bool,
    /// Subtracted from the reward of a response that the length limit cut.
    pub missing_end_penalty: f64,
    /// The critic's peak learning rate, if it differs from the policy's.
    pub critic_learning_rate: Option<f64>,
    pub pretraining: Option<PretrainingMix>,
    /// Lets the KL penalty be normalised along with the task's reward, even where only it varies.
    pub scale_with_kl: bool,
    /// The learning rate is lowered while a step moves the policy by more than this, in nats per token.
    pub max_step_kl: Option<f64>,
}

/// Each policy update adds `coefficient` × the next-token loss on `rows` rows of pretraining text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PretrainingMix {
    pub coefficient: f64,
    pub rows: usize,
}

impl Settings {
    /// The default settings, which aim at π*.
    pub fn new(max_tokens: usize) -> Self {
        Self {
            beta: 0.05,
            adaptive_kl: None,
            sampling: Sampling { temperature: Sampling::DEFAULT_TEMPERATURE, max_tokens },
            responses_per_prompt: 1,
            epochs: 4,
            minibatches: 1,
            clip_range: 0.2,
            value_clip_range: Some(0.2),
            gamma: 1.0,
            lambda: 0.95,
            whiten_advantages: true,
            missing_end_penalty: 0.0,
            critic_learning_rate: None,
            pretraining: None,
            scale_with_kl: false,
            max_step_kl: None,
        }
    }

    pub fn check(&self, plan: &Plan) -> Result<()> {
        plan.check(self.responses_per_prompt)?;
        self.sampling.check()?;
        require_not_negative("[[beta]]", self.beta)?;
        require_positive("[[num_ppo_epochs]]", self.epochs as f64)?;
        require(
            (1..=plan.batch_size).contains(&self.minibatches),
            format!(
                "a step's {} responses can't be cut into {} minibatches",
                plan.batch_size, self.minibatches
            ),
            "give a [[num_mini_batches]] from 1 to the number of responses in a step",
        )?;
        require_positive("[[cliprange]]", self.clip_range)?;
        require_fraction("[[gamma]]", self.gamma)?;
        require_fraction("[[lam]]", self.lambda)?;
        require_not_negative("[[missing_eos_penalty]]", self.missing_end_penalty)?;
        if let Some(range) = self.value_clip_range {
            require_positive("[[cliprange_value]]", range)?;
        }
        if let Some(rate) = self.critic_learning_rate {
            require_not_negative("[[critic_learning_rate]]", rate)?;
        }
        if let Some(mix) = self.pretraining {
            require_not_negative("[[ptx_coef]]", mix.coefficient)?;
            require_positive("[[ptx_batch_size]]", mix.rows as f64)?;
        }
        if let Some(controller) = self.adaptive_kl {
            controller.check(self.beta, plan)?;
        }
        if let Some(kl) = self.max_step_kl {
            require_positive("[[max_step_kl]]", kl)?;
        }
        Ok(())
    }

    pub fn aim(&self) -> Aim {
        let fixed = Target::Optimum { beta: self.beta };
        Aim::at(self.adaptive_kl.map_or(fixed, |controller| Target::OptimumAtKl { kl: controller.target }))
            .departs_if(self.beta == 0.0, Departure::NoKl)
            .departs_if(self.gamma < 1.0, Departure::Discount { gamma: self.gamma })
            .at_temperature(self.sampling.temperature)
            .departs_if(self.missing_end_penalty != 0.0, Departure::EndPenalty)
            .departs_if(self.pretraining.is_some_and(|mix| mix.coefficient > 0.0), Departure::Pretraining)
    }
}
