//! A description of a transformer: everything that the computation depends on, apart from the weights.

use pistar_kernels::{Activation, DeltaHeads, Heads, Nonlinearity, Norm, Reach};
use serde_json::{Map, Value};

use super::family::Family;
use super::layer_kind::{
    AttentionKind, DeltaNetKind, ExpertsKind, FeedForwardKind, KeySource, LayerKind, MixerKind,
};
use super::names::Names;
use crate::error::ConfigProblem;

/// Far above any real model, and low enough that no product of sizes overflows.
pub(crate) const LARGEST_SIZE: usize = 1 << 24;
/// Where a multimodal model's config.json describes its text model.
pub(crate) const TEXT_CONFIG: &str = "text_config";

#[derive(Clone, Debug, PartialEq)]
pub struct Architecture {
    /// Of a multimodal model, that of its text model.
    pub family: Family,
    pub vocabulary: usize,
    pub context: usize,
    pub hidden: usize,
    pub(crate) layers: Vec<LayerKind>,
    pub(crate) names: Names,
    pub(crate) norm: Norm,
    pub(crate) activation: Activation,
    pub(crate) embedding: EmbeddingOptions,
    pub(crate) residual: Residual,
    /// Multiplies each block's output before it is added to the stream.
    pub(crate) residual_scale: f32,
    pub(crate) biases: Biases,
    pub(crate) logits: LogitOptions,
    /// Whether the output head is the token embedding.
    pub(crate) tied: bool,
    pub(crate) encoder: Option<EncoderOptions>,
    /// Whether the checkpoint also has parts for images or sound, which are kept and not run.
    pub(crate) is_multimodal: bool,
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
    /// The width of a further embedding that each layer gets, or 0.
    pub per_layer: usize,
}

impl EmbeddingOptions {
    pub const TOKENS_ONLY: Self = Self { scale: 1.0, first_position: None, token_types: 0, per_layer: 0 };
}

/// What is done to a language model's logits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LogitOptions {
    pub scale: f32,
    /// Then each becomes `cap · tanh(logit / cap)`.
    pub cap: Option<f32>,
}

impl LogitOptions {
    pub const PLAIN: Self = Self { scale: 1.0, cap: None };
}

/// How a layer's two blocks meet the residual stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Residual {
    /// The feed-forward block reads the stream with the mixer's output added.
    Sequential,
    /// Both read the layer's input.
    Parallel,
    /// As BERT has it: sequential, with each norm after its block's sum and not before the block.
    NormedAfter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Biases {
    pub qkv: bool,
    pub attention_output: bool,
    pub feed_forward: bool,
    pub norms: bool,
}

impl Biases {
    pub const NONE: Self = Self { qkv: false, attention_output: false, feed_forward: false, norms: false };
    pub const ALL: Self = Self { qkv: true, attention_output: true, feed_forward: true, norms: true };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct EncoderOptions {
    pub pooling: Pooling,
    pub pooler_activation: PoolerActivation,
    pub pooler_has_bias: bool,
    pub distances: Option<DistanceBuckets>,
}

/// Which of a text's hidden states stand for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pooling {
    First,
    Mean,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PoolerActivation {
    Tanh,
    Relu,
    Usual(Nonlinearity),
}

/// DeBERTa's table of distances, which has `span` rows for each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DistanceBuckets {
    pub span: usize,
    /// If present, half of the rows are spread logarithmically up to this distance.
    pub farthest: Option<usize>,
}

impl DistanceBuckets {
    /// The row for a query that lies so far after its key.
    pub fn row(self, distance: isize) -> u32 {
        let span = self.span as isize;
        let middle = span / 2;
        let bucket = match self.farthest {
            // In float32, as transformers does it, since the result is rounded up.
            Some(farthest) if distance.abs() > middle => {
                let beyond = |distance: f32| (distance / middle as f32).ln();
                let share = beyond(distance.abs() as f32) / beyond(farthest as f32 - 1.0);
                distance.signum() * ((share * (middle - 1) as f32).ceil() as isize + middle)
            }
            _ => distance,
        };
        (bucket + span).clamp(0, 2 * span - 1) as u32
    }
}

impl Architecture {
    /// Refuses sizes that no model can have.
    pub(super) fn check(&self) -> Result<(), ConfigProblem> {
        check_sizes(&[self.vocabulary, self.context, self.hidden])?;
        let EmbeddingOptions { first_position, token_types, per_layer, .. } = self.embedding;
        let extras = [first_position.unwrap_or(0), token_types, per_layer.saturating_mul(self.layers.len())];
        check_sizes(&extras.map(|size| size.max(1)))?;
        let factors =
            [self.embedding.scale, self.residual_scale, self.logits.scale, self.logits.cap.unwrap_or(1.0)];
        if !factors.iter().all(|factor| factor.is_finite() && *factor > 0.0) {
            return Err(ConfigProblem::Impossible("its multipliers must be above 0".into()));
        }
        for layer in &self.layers {
            match &layer.mixer {
                MixerKind::Attention(attention) => check_attention(attention)?,
                MixerKind::DeltaNet(kind) => check_delta_net(*kind)?,
            }
            match layer.feed_forward {
                FeedForwardKind::Dense { intermediate } => check_sizes(&[intermediate])?,
                FeedForwardKind::Experts(ExpertsKind { count, active, intermediate, .. }) => {
                    check_sizes(&[count, active, intermediate, count.saturating_mul(intermediate)])?;
                    if active > count {
                        return Err(ConfigProblem::Impossible(format!(
                            "a token can't go to {active} of {count} experts"
                        )));
                    }
                }
            }
        }
        Ok(())
    }

    /// The `model_type` of its config.json.
    pub fn model_type(&self) -> &str {
        self.json["model_type"].as_str().unwrap_or_default()
    }

    pub fn layer_count(&self) -> usize {
        self.layers.len()
    }

    pub fn has_experts(&self) -> bool {
        self.layers.iter().any(|layer| layer.experts().is_some())
    }

    /// Gives the output head a matrix of its own, in the config that is saved too.
    pub(crate) fn untie(&mut self) {
        self.tied = false;
        self.json.insert("tie_word_embeddings".into(), false.into());
        set_text_option(&mut self.json, "tie_word_embeddings", false.into());
    }

    pub(crate) fn set_vocabulary(&mut self, vocabulary: usize) {
        if vocabulary != self.vocabulary {
            self.vocabulary = vocabulary;
            set_text_option(&mut self.json, "vocab_size", vocabulary.into());
        }
    }

    pub(crate) fn attention_kinds(&self) -> impl Iterator<Item = &AttentionKind> {
        self.layers.iter().filter_map(LayerKind::attention)
    }

    /// The distinct ones that its layers have.
    pub(crate) fn reaches(&self) -> Vec<Reach> {
        distinct(self.attention_kinds().map(|kind| kind.reach))
    }

    /// That of all its recurrent layers.
    pub(crate) fn delta_net(&self) -> Option<DeltaNetKind> {
        self.layers.iter().find_map(LayerKind::delta_net)
    }

    /// Whether later layers use this one's keys and values.
    pub(crate) fn shares_keys_of(&self, layer: usize) -> bool {
        self.attention_kinds().any(|kind| kind.keys == KeySource::Layer(layer))
    }
}

/// Sets an option of the text model, in a config.json that may be a multimodal model's.
pub(crate) fn set_text_option(json: &mut Map<String, Value>, option: &str, value: Value) {
    match json.get_mut(TEXT_CONFIG).and_then(Value::as_object_mut) {
        Some(text) => text.insert(option.into(), value),
        None => json.insert(option.into(), value),
    };
}

pub(crate) fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

pub(super) fn check_sizes(sizes: &[usize]) -> Result<(), ConfigProblem> {
    if sizes.iter().all(|size| (1..=LARGEST_SIZE).contains(size)) {
        return Ok(());
    }
    Err(ConfigProblem::Impossible(format!("a size is 0 or above {LARGEST_SIZE}")))
}

fn check_attention(attention: &AttentionKind) -> Result<(), ConfigProblem> {
    let impossible = |problem: String| Err(ConfigProblem::Impossible(problem));
    let Heads { query, key_value, size } = attention.heads;
    check_sizes(&[query, key_value, size, query.saturating_mul(size)])?;
    if !query.is_multiple_of(key_value) {
        return impossible(format!("{query} attention heads can't share {key_value} key-value heads"));
    }
    if let Some(dimensions) = attention.rotary.as_ref().map(|rotary| rotary.dimensions)
        && (!dimensions.is_multiple_of(2) || !(2..=size).contains(&dimensions))
    {
        return impossible(format!("{dimensions} of a head's {size} dimensions can't be rotated in pairs"));
    }
    match attention.reach {
        Reach::Window(0) => impossible("`sliding_window` is 0".into()),
        Reach::Around(tokens) => check_sizes(&[tokens]),
        _ => Ok(()),
    }
}

fn check_delta_net(DeltaNetKind { heads, taps }: DeltaNetKind) -> Result<(), ConfigProblem> {
    let DeltaHeads { key, value, key_size, value_size } = heads;
    for (option, size) in [("linear_key_head_dim", key_size), ("linear_value_head_dim", value_size)] {
        if size > DeltaHeads::LARGEST_SIZE {
            return Err(ConfigProblem::Unsupported { option, value: size.to_string() });
        }
    }
    check_sizes(&[key, value, key_size, value_size, taps])?;
    if value.is_multiple_of(key) {
        return Ok(());
    }
    Err(ConfigProblem::Impossible(format!("{value} value heads can't share {key} key heads")))
}
