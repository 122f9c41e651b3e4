//! The limits that bound a model's working memory.

/// None of these changes a result, beyond rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The tokens in a micro-batch. A sequence or pair that is longer is a micro-batch alone.
    pub token_budget: usize,
    /// The sequences that are decoded at once.
    pub decode_batch: usize,
    /// The tokens in the key-value cache. It always has room for one sequence.
    pub cache_tokens: usize,
    /// The logits in one chunk of the output head.
    pub logits: usize,
    /// Keeps only each layer's input, and runs the layer again in the backward pass.
    pub gradient_checkpointing: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            token_budget: 1024,
            decode_batch: 64,
            cache_tokens: 16 * 1024,
            logits: 1 << 25,
            gradient_checkpointing: false,
        }
    }
}

impl Limits {
    /// A GPU needs far more work at a time to be kept busy.
    pub const GPU: Self = Self {
        token_budget: 16 * 1024,
        decode_batch: 256,
        cache_tokens: 256 * 1024,
        logits: 1 << 29,
        gradient_checkpointing: false,
    };

    /// The size of the key-value cache for sampling so many sequences.
    pub(crate) fn cache_slots(self, sequences: usize, longest: usize) -> usize {
        longest.saturating_mul(sequences.min(self.decode_batch)).min(self.cache_tokens).max(longest)
    }

    /// The rows of logits in one chunk of the output head.
    pub(crate) fn logit_rows(self, vocabulary: usize) -> usize {
        (self.logits / vocabulary).min(self.token_budget).max(1)
    }
}
