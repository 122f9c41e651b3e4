//! The limits that bound a model's working memory, and what a model needs within them.

use pistar_kernels::DType;

use crate::{Checkpoint, HeadKind, Role};

/// The most logits that are held at once.
const LOGITS_AT_ONCE: usize = 1 << 25;

/// None of these changes a result, beyond rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The tokens in a micro-batch. A sequence or pair that is longer is a micro-batch alone.
    pub token_budget: usize,
    /// The sequences that are decoded at once.
    pub decode_batch: usize,
    /// The tokens in the key-value cache. It always has room for one sequence.
    pub cache_tokens: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { token_budget: 1024, decode_batch: 64, cache_tokens: 16 * 1024 }
    }
}

impl Limits {
    /// The size of the key-value cache for sampling so many sequences.
    pub(crate) fn cache_slots(self, sequences: usize, longest: usize) -> usize {
        longest.saturating_mul(sequences.min(self.decode_batch)).min(self.cache_tokens).max(longest)
    }

    /// The rows of logits in one chunk of the output head.
    pub(crate) fn logit_rows(self, vocabulary: usize) -> usize {
        (LOGITS_AT_ONCE / vocabulary).min(self.token_budget).max(1)
    }
}

/// In bytes. Models take turns, so a run needs the sum of their `resident` and the largest `working`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    /// Weights, and the optimiser's state.
    pub resident: u64,
    /// Gradients and activations, or the key-value cache.
    pub working: u64,
}

impl Footprint {
    pub fn of(checkpoint: &Checkpoint, role: Role, limits: Limits, longest_sequence: usize) -> Self {
        // In floating point, since users' limits may be absurd and this is what refuses them.
        let architecture = &checkpoint.config.architecture;
        let (heads, layers) = (architecture.heads, architecture.layers as f64);
        let parameters = checkpoint.blueprint().parameters() as f64;

        let up = architecture.inner * if architecture.activation.gated { 2 } else { 1 };
        let tape_width = 2 * architecture.hidden + heads.width() + heads.query_width() + up;
        let layer_tape = limits.token_budget.max(longest_sequence) as f64 * tape_width as f64;
        let (logits, cache) = match checkpoint.config.head {
            HeadKind::Classifier { .. } => (0.0, 0.0),
            HeadKind::Language => (
                (limits.logit_rows(architecture.vocabulary) * architecture.vocabulary) as f64,
                limits.cache_slots(limits.decode_batch, longest_sequence) as f64
                    * (2 * heads.key_width()) as f64
                    * layers,
            ),
        };
        let (floats_per_weight, backward) = match role {
            Role::Trained => (3.0, parameters + layers * layer_tape),
            Role::Frozen if checkpoint.stored_dtype() == DType::BF16 => (0.5, 0.0),
            Role::Frozen => (1.0, 0.0),
        };
        // Twice a layer's tape covers the buffers that come and go within a layer.
        let working = cache.max(backward) + 2.0 * layer_tape + logits;
        let bytes = |floats: f64| (floats * size_of::<f32>() as f64) as u64;
        Self { resident: bytes(floats_per_weight * parameters), working: bytes(working) }
    }
}
