//! The clipped surrogate loss of PPO, RLOO and GRPO, with the metrics that it gathers over a step's updates.

use crate::loss::{ClipRange, Term, cispo, clipped_surrogate};
use crate::{Moments, Result, Step, TokenScore};

/// What becomes of a token whose ratio π/π_old is out of range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clipping {
    /// PPO's: it gets no gradient.
    Objective,
    /// CISPO's: its weight is capped at the range's `high`, which is then a ratio and not a distance from 1.
    Weight,
}

pub(crate) struct SurrogateLoss {
    clipping: Clipping,
    range: ClipRange,
    entropy: Moments,
    clip_fraction: Moments,
    /// ½·log²(π/π_old), which estimates how far the updates have moved the policy.
    approximate_kl: Moments,
    losses: Moments,
    gradient_norms: Moments,
    /// The largest |π/π_old − 1| before the first update, when only rounding separates sampler and trainer.
    sampler_gap: f64,
}

impl SurrogateLoss {
    pub fn new(clipping: Clipping, range: ClipRange) -> Self {
        Self {
            clipping,
            range,
            entropy: Moments::default(),
            clip_fraction: Moments::default(),
            approximate_kl: Moments::default(),
            losses: Moments::default(),
            gradient_norms: Moments::default(),
            sampler_gap: 0.0,
        }
    }

    /// Returns one token's loss, and adds the token to the metrics.
    pub fn token_loss(&mut self, score: TokenScore, old_log_prob: f64, advantage: f64) -> Term {
        self.token_loss_at_ratio(score, old_log_prob, advantage, score.log_prob - old_log_prob)
    }

    /// The same, with e^`log_weight` in place of the token's own ratio.
    pub fn token_loss_at_ratio(
        &mut self,
        score: TokenScore,
        old_log_prob: f64,
        advantage: f64,
        log_weight: f64,
    ) -> Term {
        let loss = match self.clipping {
            Clipping::Objective => clipped_surrogate(log_weight, 0.0, advantage, self.range),
            Clipping::Weight => cispo(score.log_prob, log_weight, advantage, self.range.high),
        };
        let log_ratio = score.log_prob - old_log_prob;
        let is_first_update = self.losses.count() == 0.0;
        if is_first_update {
            self.sampler_gap = self.sampler_gap.max(log_ratio.exp_m1().abs());
        }
        self.entropy.add(score.entropy);
        self.clip_fraction.add_flag(loss.clipped);
        self.approximate_kl.add(0.5 * log_ratio * log_ratio);
        loss.term
    }

    /// Adds a finished update to the metrics.
    pub fn add_update(&mut self, loss: f64, gradient_norm: f64) {
        self.losses.add(loss);
        self.gradient_norms.add(gradient_norm);
    }

    pub fn record(self, step: &mut Step) -> Result<()> {
        step.record("loss", self.losses.mean());
        step.record("grad_norm", self.gradient_norms.mean());
        let sampler_gaps = step.ranks.gather(self.sampler_gap)?;
        step.record("policy/sampler_gap", sampler_gaps.into_iter().fold(0.0, f64::max));
        step.record_mean("entropy", self.entropy)?;
        step.record_mean("policy/clipfrac_avg", self.clip_fraction)?;
        step.record_mean("policy/approxkl_avg", self.approximate_kl)?;
        Ok(())
    }
}
