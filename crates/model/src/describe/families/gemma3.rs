//! Gemma 3's text models: a Llama with more norms, and windows with a rotation of their own.

use pistar_kernels::{Activation, Norm, NormKind, Reach};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama;
use crate::describe::architecture::{Architecture, AttentionKind, EmbeddingOptions, Window};
use crate::describe::family::Family;
use crate::describe::names::Names;
use crate::describe::options::{allow_only, nonlinearity, with_defaults};
use crate::describe::rotary::Rotary;
use crate::error::ConfigProblem;

pub(super) const NAMES: Names = Names {
    language_model: "Gemma3ForCausalLM",
    classifier: "Gemma3TextForSequenceClassification",
    feed_forward_norm: "pre_feedforward_layernorm",
    output_norms: Some(["post_attention_layernorm", "post_feedforward_layernorm"]),
    ..llama::QWEN3
};

#[derive(Deserialize)]
struct Options {
    hidden_activation: String,
    query_pre_attn_scalar: f32,
    sliding_window_pattern: std::num::NonZero<usize>,
    rope_local_base_freq: f32,
    rope_scaling: Option<Map<String, Value>>,
    rope_parameters: Option<Ropes>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Ropes {
    full_attention: Option<Map<String, Value>>,
    sliding_attention: Option<Map<String, Value>>,
}

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    allow_only(&json, "final_logit_softcapping", &[])?;
    allow_only(&json, "attn_logit_softcapping", &[])?;
    allow_only(&json, "use_bidirectional_attention", &[false.into()])?;
    let defaults = json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "vocab_size": 262_208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 131_072, "tie_word_embeddings": true, "hidden_activation": "gelu_pytorch_tanh",
        "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6, "rope_local_base_freq": 1e4,
    });
    let filled = with_defaults(&json, defaults);
    let shared = llama::Options::deserialize(&filled)?;
    let own = Options::deserialize(&filled)?;

    let ropes = own.rope_parameters.unwrap_or_default();
    let mut global = ropes.full_attention.unwrap_or_default();
    let mut local = ropes.sliding_attention.unwrap_or_default();
    global.extend(own.rope_scaling.unwrap_or_default());
    local.entry("rope_theta").or_insert(own.rope_local_base_freq.into());
    // Scores are divided by this scalar's root, not the head size's. Queries and keys each take half of that.
    let correction = (shared.head_size() as f32 / own.query_pre_attn_scalar).powf(0.25);
    let rotary = |parameters| -> Result<Rotary, ConfigProblem> {
        let mut rotary = shared.rotary(&json, parameters, 1e6)?;
        rotary.amplitude *= correction;
        Ok(rotary)
    };
    let global = rotary(&global)?;
    let local = rotary(&local)?;
    let window = shared.sliding_window.map(|tokens| {
        let attention = AttentionKind { reach: Reach::Window(tokens), rotary: Some(local) };
        let is_local = |layer: usize| !(layer + 1).is_multiple_of(own.sliding_window_pattern.get());
        Window::new(attention, shared.num_hidden_layers, shared.layer_types.as_deref(), is_local)
    });
    if window.is_none() {
        shared.require_full_attention()?;
    }

    let activation =
        Activation { function: nonlinearity("hidden_activation", &own.hidden_activation)?, gated: true };
    let llama = shared.architecture(Family::Gemma3, &NAMES, activation, global, window.transpose()?, json);
    Ok(Architecture {
        norm: Norm { kind: NormKind::RmsPlusOne, ..llama.norm },
        embedding: EmbeddingOptions { scale: (llama.hidden as f32).sqrt(), ..llama.embedding },
        ..llama
    })
}
