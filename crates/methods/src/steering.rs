//! What PPO, RLOO and GRPO adjust as they train: β, and the learning rate.

use serde::{Deserialize, Serialize};

use crate::kl_control::KlHistory;
use crate::rollout::Rollout;
use crate::{AdaptiveKl, LanguageModel, Result, Step};

/// Adam's first updates move every weight by the whole rate, and so move the policy furthest.
const FIRST_RATE_SHARE: f64 = 0.25;
/// The limits on how much one step changes the rate.
const LARGEST_RISE: f64 = 1.5;
const LARGEST_FALL: f64 = 0.25;
/// A noisy measurement must not be able to stop the training.
const SMALLEST_RATE_SHARE: f64 = 0.01;

/// The part of a run's state that its controllers keep. Format 1 has only `beta`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steering {
    /// Set once the adaptive KL controller has changed β.
    pub beta: Option<f64>,
    kl_history: Option<KlHistory>,
    /// The share of the scheduled learning rate that the policy gets, once a step's KL has been measured.
    rate_share: Option<f64>,
    has_left_reference: bool,
}

impl Steering {
    /// Makes the rollout's KL exactly zero while the policy is the reference and no rewards have differed.
    ///
    /// The sampler and the reference round differently, by much in bfloat16. Where the rewards are equal, that
    /// error would be the whole gradient, and Adam would make a full-sized step of it.
    pub(crate) fn remove_rounding(
        &mut self,
        rollout: &mut Rollout,
        rewards_differ: bool,
        policy: &dyn LanguageModel,
        temperature: f64,
        step: &mut Step,
    ) -> Result<()> {
        self.has_left_reference |= rewards_differ;
        if !self.has_left_reference {
            self.has_left_reference = !rollout.zero_kl_if_at_reference(policy, temperature, step)?;
        }
        Ok(())
    }

    /// Sets β for the next step, from this step's KL.
    pub(crate) fn adapt_beta(
        &mut self,
        controller: AdaptiveKl,
        beta: f64,
        rollout: &Rollout,
        step: &Step,
    ) -> Result<()> {
        let kls = rollout.kls().across_ranks(step.ranks)?;
        self.beta = Some(controller.next_beta(beta, kls.mean(), kls.count(), &mut self.kl_history));
        Ok(())
    }

    /// Lowers the policy's learning rate in this step, as far as the earlier steps have shown to be needed.
    pub(crate) fn limit_rate(&self, step: &mut Step) {
        step.policy_rate_share = self.rate_share.unwrap_or(FIRST_RATE_SHARE);
    }

    /// Measures how far the step has moved `policy`, and sets the next step's rate so that it moves the policy
    /// by no more than `max_step_kl` nats a token.
    pub(crate) fn adapt_rate(
        &mut self,
        max_step_kl: f64,
        rollout: &Rollout,
        policy: &dyn LanguageModel,
        temperature: f64,
        step: &mut Step,
    ) -> Result<()> {
        // A step with no gradient says nothing about the rate.
        if !step.has_moved_policy {
            return Ok(());
        }
        let kl = step.record_mean("policy/step_kl", rollout.token_kls_to(policy, temperature)?)?;
        // A small KL grows as the square of the rate. The limit is for the peak rate, so the schedule still acts.
        let room = step.rate_factor * (max_step_kl / kl).sqrt();
        let change = if room.is_nan() { LARGEST_FALL } else { room.clamp(LARGEST_FALL, LARGEST_RISE) };
        self.rate_share = Some((step.policy_rate_share * change).clamp(SMALLEST_RATE_SHARE, 1.0));
        Ok(())
    }
}
