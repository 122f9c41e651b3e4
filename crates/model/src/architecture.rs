//! A description of a transformer: everything that the computation depends on, apart from the weights.

use std::collections::BTreeSet;

use pistar_kernels::{Activation, Heads, Norm, Reach};
use serde_json::{Map, Value, json};

use crate::Family;
use crate::blueprint::Blueprint;
use crate::config::Head;
use crate::error::ConfigProblem;
use crate::rotary::Rotary;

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
    pub(crate) heads: Heads,
    /// The width of the feed-forward block.
    pub(crate) inner: usize,
    pub(crate) norm: Norm,
    pub(crate) activation: Activation,
    pub(crate) embedding: Embedding,
    /// Of the layers that are not in `window`.
    pub(crate) attention: Attention,
    pub(crate) window: Option<Window>,
    pub(crate) wiring: Wiring,
    pub(crate) biases: Biases,
    /// Whether the output head is the token embedding.
    pub(crate) tied: bool,
    /// The config.json that this came from, so that saving loses none of it.
    pub(crate) json: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Embedding {
    /// Of the tokens' rows.
    pub scale: f32,
    /// Where positions have a table, the row of the first.
    pub first_position: Option<usize>,
    /// The rows of BERT's table of segments.
    pub token_types: usize,
}

impl Embedding {
    pub const TOKENS_ONLY: Self = Self { scale: 1.0, first_position: None, token_types: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Attention {
    pub reach: Reach,
    pub rotary: Option<Rotary>,
}

/// The layers that see only nearby tokens.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Window {
    attention: Attention,
    layers: BTreeSet<usize>,
}

impl Window {
    /// The layers are those that `types` names, or without that list those for which `usually` holds.
    pub fn new(
        attention: Attention,
        layers: usize,
        types: Option<&[String]>,
        usually: impl Fn(usize) -> bool,
    ) -> Result<Self, ConfigProblem> {
        let Some(types) = types else {
            return Ok(Self {
                attention,
                layers: (0..layers.min(MOST_LAYERS)).filter(|&layer| usually(layer)).collect(),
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
pub(crate) enum Wiring {
    /// The feed-forward block reads the stream with attention's output added.
    InTurn,
    /// Both read the layer's input.
    SideBySide,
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
        Blueprint::new(self, Head::Language, None).parameters()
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
        let is_unfit = |rotary: &Rotary| {
            !rotary.dimensions.is_multiple_of(2) || !(2..=size).contains(&rotary.dimensions)
        };
        let extra_rows = self.embedding.token_types.max(self.embedding.first_position.unwrap_or(0));
        let problem = if !sizes.iter().all(|size| (1..=LARGEST_SIZE).contains(size))
            || extra_rows > LARGEST_SIZE
        {
            format!("a size is 0 or above {LARGEST_SIZE}")
        } else if !(1..=MOST_LAYERS).contains(&self.layers) {
            format!("the model has {} layers", self.layers)
        } else if !query.is_multiple_of(key_value) {
            format!("{query} attention heads can't share {key_value} key-value heads")
        } else if let Some(rotary) = self.attentions().filter_map(|attention| attention.rotary).find(is_unfit)
        {
            format!("{} of a head's {size} dimensions can't be rotated in pairs", rotary.dimensions)
        } else if self.attentions().any(|attention| attention.reach == Reach::Window(0)) {
            "`sliding_window` is 0".into()
        } else {
            return Ok(());
        };
        Err(ConfigProblem::Impossible(problem))
    }

    /// Each kind of attention that the model has.
    pub(crate) fn attentions(&self) -> impl Iterator<Item = Attention> {
        [self.attention].into_iter().chain(self.window.as_ref().map(|window| window.attention))
    }

    /// A layer's place among `attentions`.
    pub(crate) fn attention_of(&self, layer: usize) -> usize {
        self.window.as_ref().is_some_and(|window| window.layers.contains(&layer)).into()
    }
}
