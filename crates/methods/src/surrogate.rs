//! The clipped surrogate loss of PPO, RLOO and GRPO, with the metrics that it gathers over a step's updates.

use crate::loss::{ClipRange, Term, clipped_surrogate};
use crate::{Moments, Result, Step, TokenScore};

pub(crate) struct SurrogateLoss {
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
    pub fn new(range: ClipRange) -> Self {
        Self {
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
        let loss = clipped_surrogate(score.log_prob, old_log_prob, advantage, self.range);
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
