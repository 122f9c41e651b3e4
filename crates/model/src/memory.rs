//! The limits that bound a model's working memory, and what a model needs within them.

use pistar_kernels::DType;

use crate::{Checkpoint, Role};

const FLOAT: u64 = size_of::<f32>() as u64;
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
        let architecture = &checkpoint.config.architecture;
        let (heads, hidden, layers) = (architecture.heads, architecture.hidden, architecture.layers as u64);
        let parameters = checkpoint.blueprint().parameters() as u64;
        let tokens = limits.token_budget.max(longest_sequence) as u64;

        let up = architecture.inner * if architecture.activation.gated { 2 } else { 1 };
        let layer_tape =
            tokens.saturating_mul((2 * hidden + heads.width() + heads.query_width() + up) as u64);
        let logits = match checkpoint.config.head {
            crate::HeadKind::Language => {
                (limits.logit_rows(architecture.vocabulary) * architecture.vocabulary) as u64
            }
            crate::HeadKind::Classifier { .. } => 0,
        };
        // One layer's tape again, twice over, covers the buffers that come and go within a layer.
        let passing = layer_tape.saturating_mul(2).saturating_add(logits);

        let (resident, working) = match role {
            Role::Trained => {
                let cached =
                    limits.cache_tokens.min(limits.decode_batch.saturating_mul(longest_sequence)) as u64;
                let cache = cached * 2 * heads.key_width() as u64 * layers;
                (
                    3 * parameters * FLOAT,
                    layer_tape.saturating_mul(layers).saturating_add(parameters).max(cache),
                )
            }
            Role::Frozen if checkpoint.stored_dtype() == DType::BF16 => {
                (parameters * DType::BF16.bytes() as u64, 0)
            }
            Role::Frozen => (parameters * FLOAT, 0),
        };
        Self { resident, working: working.saturating_add(passing).saturating_mul(FLOAT) }
    }
}
