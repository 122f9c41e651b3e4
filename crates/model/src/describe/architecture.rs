//! A description of a transformer: everything that the computation depends on, apart from the weights.

use std::collections::BTreeSet;

use pistar_kernels::{Activation, Heads, Norm, Reach};
use serde_json::{Map, Value};

use super::family::Family;
use super::names::Names;
use super::rotary::Rotary;
use crate::error::ConfigProblem;

/// Far above any real model, and low enough that no product of sizes overflows.
pub(crate) const LARGEST_SIZE: usize = 1 << 24;
const MOST_LAYERS: usize = 1 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Architecture {
    pub family: Family,
    pub vocabulary: usize,
    pub context: usize,
    pub hidden: usize,
    pub layers: usize,
    pub(crate) names: &'static Names,
    pub(crate) heads: Heads,
    /// The width of the feed-forward block.
    pub(crate) intermediate: usize,
    pub(crate) norm: Norm,
    pub(crate) activation: Activation,
    pub(crate) embedding: EmbeddingOptions,
    /// The attention of the layers that are not in `window`.
    pub(crate) attention: AttentionKind,
    pub(crate) window: Option<Window>,
    pub(crate) residual: Residual,
    pub(crate) biases: Biases,
    /// Whether the output head is the token embedding.
    pub(crate) tied: bool,
    /// The config.json that this came from, so that saving loses none of it.
    pub(crate) json: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct EmbeddingOptions {
    /// Multiplies the tokens' rows.
    pub scale: f32,
    /// Where positions have a table, the row of the first.
    pub first_position: Option<usize>,
    /// The rows of BERT's table of segments.
    pub token_types: usize,
}

impl EmbeddingOptions {
    pub const TOKENS_ONLY: Self = Self { scale: 1.0, first_position: None, token_types: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AttentionKind {
    pub reach: Reach,
    pub rotary: Option<Rotary>,
}

/// The layers that see only nearby tokens.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Window {
    attention: AttentionKind,
    layers: BTreeSet<usize>,
}

impl Window {
    /// The layers are those that `types` names, or without that list those for which `is_windowed` holds.
    pub fn new(
        attention: AttentionKind,
        layers: usize,
        types: Option<&[String]>,
        is_windowed: impl Fn(usize) -> bool,
    ) -> Result<Self, ConfigProblem> {
        let Some(types) = types else {
            return Ok(Self {
                attention,
                layers: (0..layers.min(MOST_LAYERS)).filter(|&layer| is_windowed(layer)).collect(),
            });
        };
        if types.len() != layers {
            return Err(ConfigProblem::Impossible(format!(
                "`layer_types` names {} layers of {layers}",
                types.len()
            )));
        }
        if let Some(other) =
            types.iter().find(|kind| !["sliding_attention", "full_attention"].contains(&kind.as_str()))
        {
            return Err(ConfigProblem::Unsupported { option: "layer_types", value: format!("{other:?}") });
        }
        Ok(Self {
            attention,
            layers: (0..layers).filter(|&layer| types[layer] == "sliding_attention").collect(),
        })
    }
}

/// How a layer's two blocks meet the residual stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Residual {
    /// The feed-forward block reads the stream with the mixer's output added.
    Sequential,
    /// Both read the layer's input.
    Parallel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Biases {
    pub qkv: bool,
    pub attention_output: bool,
    pub feed_forward: bool,
}

impl Biases {
    pub const NONE: Self = Self { qkv: false, attention_output: false, feed_forward: false };
    pub const ALL: Self = Self { qkv: true, attention_output: true, feed_forward: true };
}

impl Architecture {
    /// Refuses sizes that no model can have.
    pub(super) fn check(&self) -> Result<(), ConfigProblem> {
        let impossible = |problem: String| Err(ConfigProblem::Impossible(problem));
        let Heads { query, key_value, size } = self.heads;
        let sizes = [
            self.vocabulary,
            self.context,
            self.hidden,
            self.intermediate,
            query,
            key_value,
            size,
            query.saturating_mul(size),
        ];
        let extra_rows = self.embedding.token_types.max(self.embedding.first_position.unwrap_or(0));
        if !sizes.iter().all(|size| (1..=LARGEST_SIZE).contains(size)) || extra_rows > LARGEST_SIZE {
            return impossible(format!("a size is 0 or above {LARGEST_SIZE}"));
        }
        if !(1..=MOST_LAYERS).contains(&self.layers) {
            return impossible(format!("the model has {} layers", self.layers));
        }
        if !query.is_multiple_of(key_value) {
            return impossible(format!("{query} attention heads can't share {key_value} key-value heads"));
        }
        for Rotary { dimensions, .. } in self.attention_kinds().filter_map(|kind| kind.rotary) {
            if !dimensions.is_multiple_of(2) || !(2..=size).contains(&dimensions) {
                return impossible(format!(
                    "{dimensions} of a head's {size} dimensions can't be rotated in pairs"
                ));
            }
        }
        if self.attention_kinds().any(|kind| kind.reach == Reach::Window(0)) {
            return impossible("`sliding_window` is 0".into());
        }
        Ok(())
    }

    /// Gives the output head a matrix of its own, in the config that is saved too.
    pub(crate) fn untie(&mut self) {
        self.tied = false;
        self.json.insert("tie_word_embeddings".into(), false.into());
    }

    pub(crate) fn set_vocabulary(&mut self, vocabulary: usize) {
        if vocabulary != self.vocabulary {
            self.vocabulary = vocabulary;
            self.json.insert("vocab_size".into(), vocabulary.into());
        }
    }

    /// Each kind of attention that the model has.
    pub(crate) fn attention_kinds(&self) -> impl Iterator<Item = AttentionKind> {
        [self.attention].into_iter().chain(self.window.as_ref().map(|window| window.attention))
    }

    /// The index in `attention_kinds` of a layer's kind.
    pub(crate) fn attention_kind_of(&self, layer: usize) -> usize {
        self.window.as_ref().is_some_and(|window| window.layers.contains(&layer)).into()
    }
}
