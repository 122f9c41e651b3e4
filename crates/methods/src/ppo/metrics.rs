//! What PPO reports about a step, besides the metrics of the rollout and the surrogate loss.

use crate::{Moments, Result, Step};

/// Collected over all of a step's updates.
#[derive(Default)]
pub(super) struct Metrics {
    pub policy_loss: Moments,
    pub value_loss: Moments,
    pub pretraining_loss: Moments,
    pub value_clip_fraction: Moments,
    pub critic_gradient_norm: Moments,
}

impl Metrics {
    pub fn record(self, step: &mut Step) -> Result<()> {
        step.record("loss/policy_avg", self.policy_loss.mean());
        step.record("loss/value_avg", self.value_loss.mean());
        step.record("val/grad_norm", self.critic_gradient_norm.mean());
        if self.pretraining_loss.count() > 0.0 {
            step.record("loss/ptx_avg", self.pretraining_loss.mean());
        }
        step.record_mean("val/clipfrac_avg", self.value_clip_fraction)?;
        Ok(())
    }
}

/// 1 − Var(return − value)/Var(return). An advantage is a return minus its value.
pub(super) fn explained_variance(advantages: Moments, returns: Moments) -> f64 {
    let unexplained = if returns.variance() > 0.0 { advantages.variance() / returns.variance() } else { 1.0 };
    1.0 - unexplained
}
