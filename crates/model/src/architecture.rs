//! A description of a transformer: everything that the computation depends on, apart from the weights.

use pistar_kernels::{Activation, Heads, Norm};
use serde_json::{Map, Value, json};

use crate::Family;
use crate::blueprint::{Blueprint, Head};
use crate::error::ConfigProblem;

/// Far above any real model, and low enough that no product of sizes overflows.
const LARGEST_SIZE: usize = 1 << 24;
const MOST_LAYERS: usize = 1 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Architecture {
    pub family: Family,
    pub vocabulary: usize,
    pub context: usize,
    pub hidden: usize,
    pub layers: usize,
    pub(crate) heads: Heads,
    /// The width of the feed-forward block.
    pub(crate) inner: usize,
    pub(crate) norm: Norm,
    pub(crate) activation: Activation,
    pub(crate) positions: Positions,
    pub(crate) attention_bias: bool,
    pub(crate) feed_forward_bias: bool,
    /// Whether the output head is the token embedding.
    pub(crate) tied: bool,
    /// The config.json that this came from, so that saving loses none of it.
    pub(crate) json: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Positions {
    Learned,
    Rotary { theta: f32 },
}

impl Architecture {
    /// A Llama with heads of 16 dimensions, or one head if `hidden` is no multiple of that.
    ///
    /// # Panics
    /// If a size is zero, or `hidden` is odd.
    pub fn small_llama(vocabulary: usize, hidden: usize, layers: usize, context: usize) -> Self {
        let config = json!({
            "model_type": "llama",
            "vocab_size": vocabulary,
            "hidden_size": hidden,
            "intermediate_size": 2 * hidden,
            "num_hidden_layers": layers,
            "num_attention_heads": if hidden.is_multiple_of(16) { hidden / 16 } else { 1 },
            "max_position_embeddings": context,
            "bos_token_id": null,
        });
        Self::from_json(config).expect("the sizes are sound")
    }

    pub(crate) fn from_json(config: Value) -> Result<Self, ConfigProblem> {
        let architecture = Family::describe(serde_json::from_value(config)?)?;
        architecture.check()?;
        Ok(architecture)
    }

    /// As a language model.
    pub fn parameters(&self) -> usize {
        Blueprint::new(self, Head::Vocabulary, None).parameters()
    }

    fn check(&self) -> Result<(), ConfigProblem> {
        let Heads { query, key_value, size } = self.heads;
        let sizes = [
            self.vocabulary,
            self.context,
            self.hidden,
            self.inner,
            query,
            key_value,
            size,
            query.saturating_mul(size),
        ];
        let problem = if !sizes.iter().all(|size| (1..=LARGEST_SIZE).contains(size)) {
            format!("a size is 0 or above {LARGEST_SIZE}")
        } else if !(1..=MOST_LAYERS).contains(&self.layers) {
            format!("the model has {} layers", self.layers)
        } else if !query.is_multiple_of(key_value) {
            format!("{query} attention heads can't share {key_value} key-value heads")
        } else if self.positions != Positions::Learned && !size.is_multiple_of(2) {
            format!("heads of {size} dimensions can't be rotated in pairs")
        } else {
            return Ok(());
        };
        Err(ConfigProblem::Impossible(problem))
    }

    /// The angle by which each pair of a head's dimensions turns from one position to the next.
    pub(crate) fn rotary_frequencies(&self) -> Option<Vec<f32>> {
        let Positions::Rotary { theta } = self.positions else { return None };
        let size = self.heads.size;
        Some((0..size).step_by(2).map(|pair| 1.0 / theta.powf(pair as f32 / size as f32)).collect())
    }
}
