//! GPT-2, which learns its positions and stores its matrices transposed.

use pistar_kernels::{Activation, Norm, NormKind, Reach};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama;
use crate::describe::architecture::{Architecture, Biases, EmbeddingOptions, LogitOptions, Residual};
use crate::describe::family::Family;
use crate::describe::layer_kind::{AttentionKind, LayerKind};
use crate::describe::names::{Names, Storage};
use crate::describe::options::{
    allow_only, each_layer, equal_heads, nonlinearity, with_aliases, with_defaults,
};
use crate::error::ConfigProblem;

const NAMES: Names = Names {
    language_model: "GPT2LMHeadModel",
    classifier: "GPT2ForSequenceClassification",
    backbone: "transformer.",
    token_embedding: "wte",
    position_embedding: "wpe",
    final_norm: Some("ln_f"),
    layers: "h",
    attention_norm: Some("ln_1"),
    qkv: &["attn.c_attn"],
    attention_output: "attn.c_proj",
    feed_forward_norm: Some("ln_2"),
    up: &["mlp.c_fc"],
    down: "mlp.c_proj",
    storage: Storage::Transposed,
    usual_lora_targets: &["c_attn"],
    ..llama::NAMES
};

const ALIASES: [(&str, &str); 4] = [
    ("hidden_size", "n_embd"),
    ("max_position_embeddings", "n_positions"),
    ("num_attention_heads", "n_head"),
    ("num_hidden_layers", "n_layer"),
];

#[derive(Deserialize)]
struct Options {
    vocab_size: usize,
    n_positions: usize,
    n_embd: usize,
    n_layer: usize,
    n_head: usize,
    n_inner: Option<usize>,
    activation_function: String,
    layer_norm_epsilon: f32,
    tie_word_embeddings: bool,
}

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    allow_only(&json, "scale_attn_weights", &[true.into()])?;
    allow_only(&json, "scale_attn_by_inverse_layer_idx", &[false.into()])?;
    allow_only(&json, "add_cross_attention", &[false.into()])?;
    let defaults = json!({
        "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
        "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true,
    });
    let options = Options::deserialize(with_aliases(with_defaults(&json, defaults), &ALIASES))?;
    let hidden = options.n_embd;
    let function = nonlinearity("activation_function", &options.activation_function)?;
    let attention = AttentionKind::new(equal_heads(hidden, options.n_head)?, Reach::Ancestors, None);
    let layer = LayerKind::dense(attention, options.n_inner.unwrap_or(hidden.saturating_mul(4)));
    Ok(Architecture {
        family: Family::Gpt2,
        names: NAMES,
        vocabulary: options.vocab_size,
        context: options.n_positions,
        hidden,
        layers: each_layer(options.n_layer, |_| layer.clone())?,
        norm: Norm { kind: NormKind::Layer, epsilon: options.layer_norm_epsilon },
        activation: Activation { function, gated: false },
        embedding: EmbeddingOptions { first_position: Some(0), ..EmbeddingOptions::TOKENS_ONLY },
        residual: Residual::Sequential,
        biases: Biases::ALL,
        tied: options.tie_word_embeddings,
        residual_scale: 1.0,
        logits: LogitOptions::PLAIN,
        encoder: None,
        is_multimodal: false,
        json,
    })
}
