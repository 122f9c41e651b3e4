//! GPT-NeoX, the family of the Pythia models.

use pistar_kernels::{Activation, Norm, NormKind, Reach};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama;
use crate::describe::architecture::{Architecture, Biases, EmbeddingOptions, LogitOptions, Residual};
use crate::describe::family::Family;
use crate::describe::layer_kind::{AttentionKind, LayerKind};
use crate::describe::names::{Names, Storage};
use crate::describe::options::{allow_only, each_layer, equal_heads, nonlinearity, with_defaults};
use crate::describe::rotary::{Defaults, Rotary};
use crate::error::ConfigProblem;

const NAMES: Names = Names {
    language_model: "GPTNeoXForCausalLM",
    classifier: "GPTNeoXForSequenceClassification",
    language_head: "embed_out",
    backbone: "gpt_neox.",
    token_embedding: "embed_in",
    final_norm: Some("final_layer_norm"),
    qkv: &["attention.query_key_value"],
    attention_output: "attention.dense",
    up: &["mlp.dense_h_to_4h"],
    down: "mlp.dense_4h_to_h",
    storage: Storage::QkvByHead,
    usual_lora_targets: &["query_key_value"],
    ..llama::NAMES
};

#[derive(Deserialize)]
struct Options {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    max_position_embeddings: usize,
    hidden_act: String,
    layer_norm_eps: f32,
    attention_bias: bool,
    use_parallel_residual: bool,
    tie_word_embeddings: bool,
    rotary_emb_base: f32,
    rotary_pct: f64,
}

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    allow_only(&json, "original_max_position_embeddings", &[])?;
    let defaults = json!({
        "vocab_size": 50432, "hidden_size": 6144, "intermediate_size": 24576, "num_hidden_layers": 44,
        "num_attention_heads": 64,
        "max_position_embeddings": 2048, "hidden_act": "gelu", "layer_norm_eps": 1e-5, "attention_bias": true,
        "use_parallel_residual": true, "tie_word_embeddings": false, "rotary_emb_base": 1e4, "rotary_pct": 0.25,
    });
    let options = Options::deserialize(with_defaults(&json, defaults))?;
    let heads = equal_heads(options.hidden_size, options.num_attention_heads)?;
    let context = options.max_position_embeddings;
    let defaults = Defaults {
        theta: options.rotary_emb_base,
        share: options.rotary_pct,
        head_size: heads.size,
        context,
    };
    let rotary = Rotary::read(&Rotary::parameters_in(&json), defaults)?;
    let layer = LayerKind::dense(
        AttentionKind::new(heads, Reach::Ancestors, Some(rotary)),
        options.intermediate_size,
    );
    Ok(Architecture {
        family: Family::GptNeox,
        names: NAMES,
        vocabulary: options.vocab_size,
        context,
        hidden: options.hidden_size,
        layers: each_layer(options.num_hidden_layers, |_| layer.clone())?,
        norm: Norm { kind: NormKind::Layer, epsilon: options.layer_norm_eps },
        activation: Activation { function: nonlinearity("hidden_act", &options.hidden_act)?, gated: false },
        embedding: EmbeddingOptions::TOKENS_ONLY,
        residual: if options.use_parallel_residual { Residual::Parallel } else { Residual::Sequential },
        biases: Biases {
            qkv: options.attention_bias,
            attention_output: options.attention_bias,
            ..Biases::ALL
        },
        tied: options.tie_word_embeddings,
        residual_scale: 1.0,
        logits: LogitOptions::PLAIN,
        encoder: None,
        is_multimodal: false,
        json,
    })
}
