//! GPT-2, which learns its positions and stores its matrices transposed.

use pistar_kernels::{Activation, Norm, NormKind, Reach};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::llama;
use crate::describe::architecture::{Architecture, AttentionKind, Biases, EmbeddingOptions, Residual};
use crate::describe::family::Family;
use crate::describe::names::{Names, Storage};
use crate::describe::options::{allow_only, equal_heads, nonlinearity};
use crate::error::ConfigProblem;

pub(super) const NAMES: Names = Names {
    language_model: "GPT2LMHeadModel",
    classifier: "GPT2ForSequenceClassification",
    backbone: "transformer.",
    token_embedding: "wte",
    position_embedding: "wpe",
    final_norm: "ln_f",
    layers: "h",
    attention_norm: "ln_1",
    qkv: &["attn.c_attn"],
    attention_output: "attn.c_proj",
    feed_forward_norm: "ln_2",
    up: &["mlp.c_fc"],
    down: "mlp.c_proj",
    storage: Storage::Transposed,
    usual_lora_targets: &["c_attn"],
    ..llama::NAMES
};

/// Older versions of transformers leave out what has its default value.
#[derive(Deserialize)]
struct Options {
    vocab_size: Option<usize>,
    n_positions: Option<usize>,
    n_embd: Option<usize>,
    n_layer: Option<usize>,
    n_head: Option<usize>,
    n_inner: Option<usize>,
    activation_function: Option<String>,
    layer_norm_epsilon: Option<f32>,
    tie_word_embeddings: Option<bool>,
}

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    allow_only(&json, "scale_attn_weights", &[true.into()])?;
    allow_only(&json, "scale_attn_by_inverse_layer_idx", &[false.into()])?;
    allow_only(&json, "add_cross_attention", &[false.into()])?;
    let options = Options::deserialize(&json)?;
    let hidden = options.n_embd.unwrap_or(768);
    let function =
        nonlinearity("activation_function", options.activation_function.as_deref().unwrap_or("gelu_new"))?;
    Ok(Architecture {
        family: Family::Gpt2,
        names: &NAMES,
        vocabulary: options.vocab_size.unwrap_or(50257),
        context: options.n_positions.unwrap_or(1024),
        hidden,
        layers: options.n_layer.unwrap_or(12),
        heads: equal_heads(hidden, options.n_head.unwrap_or(12))?,
        intermediate: options.n_inner.unwrap_or(hidden.saturating_mul(4)),
        norm: Norm { kind: NormKind::Layer, epsilon: options.layer_norm_epsilon.unwrap_or(1e-5) },
        activation: Activation { function, gated: false },
        embedding: EmbeddingOptions { first_position: Some(0), ..EmbeddingOptions::TOKENS_ONLY },
        attention: AttentionKind { reach: Reach::Ancestors, rotary: None },
        window: None,
        residual: Residual::Sequential,
        biases: Biases::ALL,
        tied: options.tie_word_embeddings.unwrap_or(true),
        json,
    })
}
