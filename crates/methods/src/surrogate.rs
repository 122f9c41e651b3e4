use crate::loss::{ClipRange, Term, clipped_surrogate};
use crate::{Moments, Result, Step, TokenScore};

/// The clipped policy loss of PPO, RLOO and GRPO, and what it shows of a step's updates.
pub(crate) struct Surrogate {
    range: ClipRange,
    entropy: Moments,
    clipped: Moments,
    drift: Moments,
    losses: Moments,
    gradient_norms: Moments,
    /// The largest |ρ − 1| before the first update, where only rounding separates sampler and trainer.
    sampler_gap: f64,
}

impl Surrogate {
    pub fn new(range: ClipRange) -> Self {
        let none = Moments::default();
        Self {
            range,
            entropy: none,
            clipped: none,
            drift: none,
            losses: none,
            gradient_norms: none,
            sampler_gap: 0.0,
        }
    }

    pub fn term(&mut self, score: TokenScore, old_log_prob: f64, advantage: f64) -> Term {
        let loss = clipped_surrogate(score.log_prob, old_log_prob, advantage, self.range);
        let log_ratio = score.log_prob - old_log_prob;
        if self.losses.count() == 0.0 {
            self.sampler_gap = self.sampler_gap.max(log_ratio.exp_m1().abs());
        }
        self.entropy.add(score.entropy);
        self.clipped.add_flag(loss.clipped);
        self.drift.add(0.5 * log_ratio * log_ratio);
        loss.term
    }

    pub fn updated(&mut self, loss: f64, gradient_norm: f64) {
        self.losses.add(loss);
        self.gradient_norms.add(gradient_norm);
    }

    pub fn record(self, step: &mut Step) -> Result<()> {
        step.record("loss", self.losses.mean());
        step.record("grad_norm", self.gradient_norms.mean());
        step.record(
            "policy/sampler_gap",
            step.ranks.gather(self.sampler_gap)?.into_iter().fold(0.0, f64::max),
        );
        step.record_mean("entropy", self.entropy)?;
        step.record_mean("policy/clipfrac_avg", self.clipped)?;
        step.record_mean("policy/approxkl_avg", self.drift)?;
        Ok(())
    }
}
