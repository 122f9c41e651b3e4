//! What one update of a model's weights is made of.

use crate::Result;
use crate::error::{require, require_positive};

/// Divides a running mean of the gradient by the root of a running mean of its square.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Optimizer {
    /// The decay of each of the two means.
    pub betas: [f64; 2],
    pub epsilon: f64,
    /// Whether the means are corrected for having started at zero.
    pub corrects_bias: bool,
}

impl Optimizer {
    pub const ADAMW: Self = Self { betas: [0.9, 0.999], epsilon: 1e-8, corrects_bias: true };
    /// With PyTorch's defaults.
    pub const RMSPROP: Self = Self { betas: [0.0, 0.99], epsilon: 1e-8, corrects_bias: false };

    pub fn check(&self) -> Result<()> {
        for (setting, beta) in ["[[adam_beta1]]", "[[adam_beta2]]"].into_iter().zip(self.betas) {
            let problem = format!("{setting} is {beta}");
            require((0.0..1.0).contains(&beta), problem, "give a number from 0 to below 1")?;
        }
        // A smaller one is zero in float32, and a weight with no gradient would become 0/0.
        require_positive("[[adam_epsilon]]", if self.epsilon < 1e-37 { 0.0 } else { self.epsilon })
    }

    /// The count of updates from which the bias is computed. After very many there is none.
    pub fn step_for_bias(&self, updates: u64) -> u64 {
        if self.corrects_bias { updates } else { i32::MAX as u64 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Update {
    pub optimizer: Optimizer,
    pub learning_rate: f64,
    pub weight_decay: f64,
    /// What the gradient is multiplied by first, to clip it.
    pub gradient_scale: f64,
}

impl Update {
    /// The `gradient_scale` that brings a gradient of this norm within the limit.
    pub fn clipping(norm: f64, max_norm: Option<f64>) -> f64 {
        max_norm.map_or(1.0, |max| (max / (norm + 1e-6)).min(1.0))
    }
}
