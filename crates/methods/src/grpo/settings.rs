//! The settings of RLOO and GRPO: their defaults, their checks, and what they make a run converge to.

use crate::advantage::Baseline;
use crate::error::{require, require_not_negative, require_positive};
use crate::loss::ClipRange;
use crate::surrogate::Clipping;
use crate::{AdaptiveKl, Aim, Departure, Error, Plan, Result, Sampling, Target};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// The coefficient of the KL penalty. With `adaptive_kl`, this is its initial value.
    pub beta: f64,
    pub adaptive_kl: Option<AdaptiveKl>,
    pub kl: KlPenalty,
    pub sampling: Sampling,
    /// The number of responses to each prompt.
    pub group: usize,
    pub baseline: Baseline,
    pub scale: Scale,
    pub aggregation: Aggregation,
    pub clipping: Clipping,
    pub clip_range: ClipRange,
    pub ratio_level: RatioLevel,
    /// Leaves a response that the length limit cut out of the loss. It still counts for its group's baseline.
    pub mask_truncated: bool,
    /// The weight of a bonus for the mean entropy of the step's tokens.
    pub entropy_bonus: f64,
    /// The number of passes over each rollout.
    pub iterations: usize,
    /// The number of updates in each pass.
    pub minibatches: usize,
    /// Lets the KL penalty be normalised along with the task's reward, even where only it varies.
    pub scale_with_kl: bool,
    /// The learning rate is lowered while a step moves the policy by more than this, in nats per token.
    pub max_step_kl: Option<f64>,
}

/// Where the KL penalty is applied, and with which estimator. `new` says why there are no other combinations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KlPenalty {
    RewardK1,
    LossK2,
    LossK3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KlPlace {
    Reward,
    Loss,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KlEstimator {
    K1,
    K2,
    K3,
}

/// Whose ratio π/π_old weights a token, and is clipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RatioLevel {
    Token,
    /// GSPO's: the geometric mean over the response's tokens.
    Sequence,
}

/// Whose standard deviation advantages are divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    Group,
    Batch,
    None,
}

/// What a token's loss is divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    /// Its response's length × the number of responses: GRPO as published.
    PerSequence,
    /// The number of tokens in the step: DAPO.
    PerToken,
    /// The length limit × the number of responses: Dr. GRPO.
    Constant,
}

impl KlPenalty {
    /// With no estimator named, the reward takes k1 and the loss k3.
    pub fn new(place: KlPlace, estimator: Option<KlEstimator>) -> Result<Self> {
        let refuse = |problem: &str, remedy| Err(Error::Setting { problem: problem.into(), remedy });
        match (place, estimator) {
            (KlPlace::Reward, None | Some(KlEstimator::K1)) => Ok(Self::RewardK1),
            (KlPlace::Loss, Some(KlEstimator::K2)) => Ok(Self::LossK2),
            (KlPlace::Loss, None | Some(KlEstimator::K3)) => Ok(Self::LossK3),
            (KlPlace::Loss, Some(KlEstimator::K1)) => refuse(
                "k1 in the loss penalises nothing: its gradient is zero on average",
                "use [[kl_in=reward]], or [[kl_estimator=k2]] or k3",
            ),
            (KlPlace::Reward, Some(KlEstimator::K2 | KlEstimator::K3)) => refuse(
                "k2 or k3 in the reward follows the gradient of no KL",
                "use [[kl_estimator=k1]], or [[kl_in=loss]]",
            ),
        }
    }
}

impl Settings {
    /// RLOO's default settings, which aim at π*.
    pub fn rloo(max_tokens: usize) -> Self {
        Self {
            beta: 0.05,
            adaptive_kl: None,
            kl: KlPenalty::RewardK1,
            sampling: Sampling { temperature: Sampling::DEFAULT_TEMPERATURE, max_tokens },
            group: 8,
            baseline: Baseline::LeaveOneOut,
            scale: Scale::None,
            aggregation: Aggregation::Constant,
            clipping: Clipping::Objective,
            clip_range: ClipRange::symmetric(0.2),
            ratio_level: RatioLevel::Token,
            mask_truncated: false,
            entropy_bonus: 0.0,
            iterations: 1,
            minibatches: 1,
            scale_with_kl: false,
            max_step_kl: None,
        }
    }

    /// GRPO's default settings, which also aim at π*, because the KL is in the reward.
    pub fn grpo(max_tokens: usize) -> Self {
        let rloo = Self::rloo(max_tokens);
        Self {
            baseline: Baseline::GroupMean,
            scale: Scale::Group,
            aggregation: Aggregation::PerToken,
            ..rloo
        }
    }

    pub fn check(&self, plan: &Plan) -> Result<()> {
        require(
            self.group >= 2,
            format!("[[num_generations]] is {}, so a response has no others to be compared with", self.group),
            "sample 2 or more responses to each prompt (8 is usual), or use PPO",
        )?;
        plan.check(self.group)?;
        self.sampling.check()?;
        require_not_negative("[[beta]]", self.beta)?;
        require_not_negative("[[entropy_coef]]", self.entropy_bonus)?;
        require_positive("[[epsilon]]", self.clip_range.low)?;
        require_positive("[[epsilon_high]]", self.clip_range.high)?;
        if let Some(controller) = self.adaptive_kl {
            controller.check(self.beta, plan)?;
        }
        if let Some(kl) = self.max_step_kl {
            require_positive("[[max_step_kl]]", kl)?;
        }
        require_positive("[[num_iterations]]", self.iterations as f64)
    }

    pub fn aim(&self) -> Aim {
        let fixed = Target::Optimum { beta: self.beta };
        Aim::at(self.adaptive_kl.map_or(fixed, |controller| Target::OptimumAtKl { kl: controller.target }))
            .departs_if(self.beta == 0.0, Departure::NoKl)
            .departs_if(self.beta > 0.0 && self.kl == KlPenalty::LossK2, Departure::KlInLossK2)
            .departs_if(self.beta > 0.0 && self.kl == KlPenalty::LossK3, Departure::KlInLossK3)
            .departs_if(self.mask_truncated, Departure::MaskedTruncation)
            .departs_if(self.entropy_bonus > 0.0, Departure::EntropyBonus)
            .at_temperature(self.sampling.temperature)
    }
}
