//! Gemma 3's text models: a Llama with more norms, and windows with a rotation of their own.

use std::num::NonZero;

use pistar_kernels::{Activation, Norm, NormKind};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama;
use crate::describe::architecture::{Architecture, EmbeddingOptions};
use crate::describe::family::Family;
use crate::describe::layer_kind::{AttentionKind, LayerKind, QkvNorms};
use crate::describe::names::Names;
use crate::describe::options::{allow_only, nonlinearity, with_defaults};
use crate::describe::rotary::RopesByLayerType;
use crate::error::ConfigProblem;

pub(super) const NAMES: Names = Names {
    feed_forward_norm: Some("pre_feedforward_layernorm"),
    output_norms: Some(["post_attention_layernorm", "post_feedforward_layernorm"]),
    ..llama::names("Gemma3ForCausalLM", "Gemma3TextForSequenceClassification")
};

#[derive(Deserialize)]
struct Options {
    query_pre_attn_scalar: f32,
    sliding_window_pattern: NonZero<usize>,
    rope_local_base_freq: f32,
}

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    allow_only(&json, "final_logit_softcapping", &[])?;
    allow_only(&json, "attn_logit_softcapping", &[])?;
    allow_only(&json, "use_bidirectional_attention", &[false.into()])?;
    let defaults = json!({
        "num_hidden_layers": 26, "vocab_size": 262_208, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "sliding_window_pattern": 6, "rope_local_base_freq": 1e4,
    });
    let filled = filled(&json, defaults);
    let shared = llama::Options::deserialize(&filled)?;
    let own = Options::deserialize(&filled)?;

    let mut ropes = RopesByLayerType::read(&json)?;
    ropes.sliding.entry("rope_theta").or_insert(own.rope_local_base_freq.into());
    let attention = |parameters| -> Result<AttentionKind, ConfigProblem> {
        let rotary =
            shared.rotary(&json, parameters, 1e6)?.scaling_scores(own.query_pre_attn_scalar.powf(-0.5))?;
        Ok(AttentionKind { norms: QkvNorms::ByHead, ..shared.rotated_by(rotary) })
    };
    let full = attention(&ropes.full)?;
    let sliding = attention(&ropes.sliding)?;
    let windows = shared.windows(shared.sliding_window, |layer| {
        !(layer + 1).is_multiple_of(own.sliding_window_pattern.get())
    })?;
    let layers =
        shared.dense_layers(|layer| windows[layer].map_or(&full, |_| &sliding).within(windows[layer]))?;
    let gemma = architecture(Family::Gemma3, NAMES, &filled, layers, json)?;
    Ok(Architecture { norm: Norm { kind: NormKind::RmsPlusOne, ..gemma.norm }, ..gemma })
}

/// The config with one generation's defaults, and those that they share.
pub(super) fn filled(json: &Map<String, Value>, defaults: Value) -> Value {
    let shared = json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "max_position_embeddings": 131_072, "tie_word_embeddings": true,
        "hidden_activation": "gelu_pytorch_tanh",
    });
    llama::filled(json, with_defaults(defaults.as_object().expect("defaults are an object"), shared))
}

/// What both generations have.
pub(super) fn architecture(
    family: Family,
    names: Names,
    filled: &Value,
    layers: Vec<LayerKind>,
    json: Map<String, Value>,
) -> Result<Architecture, ConfigProblem> {
    let shared = llama::Options::deserialize(filled)?;
    let function = nonlinearity("hidden_activation", &String::deserialize(&filled["hidden_activation"])?)?;
    let llama = shared.architecture(family, names, layers, json)?;
    Ok(Architecture {
        activation: Activation { function, gated: true },
        biases: shared.attention_biases(),
        embedding: EmbeddingOptions { scale: (llama.hidden as f32).sqrt(), ..llama.embedding },
        ..llama
    })
}
