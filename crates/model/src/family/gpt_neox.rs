//! GPT-NeoX, which Pythia is.

use pistar_kernels::{Activation, Norm, NormKind, Reach};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Family, Names, Storage, equal_heads, llama, nonlinearity, with_defaults};
use crate::Architecture;
use crate::architecture::{Attention, Biases, Embedding, Wiring};
use crate::error::ConfigProblem;
use crate::rotary::{Defaults, Rotary};

pub(super) const NAMES: Names = Names {
    model_type: "gpt_neox",
    language_model: "GPTNeoXForCausalLM",
    classifier: "GPTNeoXForSequenceClassification",
    language_head: "embed_out",
    backbone: "gpt_neox.",
    token_embedding: "embed_in",
    final_norm: "final_layer_norm",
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
    let defaults = json!({
        "max_position_embeddings": 2048, "hidden_act": "gelu", "layer_norm_eps": 1e-5, "attention_bias": true,
        "use_parallel_residual": true, "tie_word_embeddings": false, "rotary_emb_base": 1e4, "rotary_pct": 0.25,
    });
    let options = Options::deserialize(with_defaults(&json, defaults))?;
    let (heads, context) =
        (equal_heads(options.hidden_size, options.num_attention_heads)?, options.max_position_embeddings);
    let defaults = Defaults {
        theta: options.rotary_emb_base,
        share: options.rotary_pct,
        head_size: heads.size,
        context,
    };
    Ok(Architecture {
        family: Family::GptNeox,
        vocabulary: options.vocab_size,
        context,
        hidden: options.hidden_size,
        layers: options.num_hidden_layers,
        heads,
        inner: options.intermediate_size,
        norm: Norm { kind: NormKind::Layer, epsilon: options.layer_norm_eps },
        activation: Activation { function: nonlinearity("hidden_act", &options.hidden_act)?, gated: false },
        embedding: Embedding::TOKENS_ONLY,
        attention: Attention {
            reach: Reach::Ancestors,
            rotary: Some(Rotary::read(&Rotary::parameters_in(&json), defaults)?),
        },
        window: None,
        wiring: if options.use_parallel_residual { Wiring::SideBySide } else { Wiring::InTurn },
        biases: Biases {
            qkv: options.attention_bias,
            attention_output: options.attention_bias,
            feed_forward: true,
        },
        tied: options.tie_word_embeddings,
        json,
    })
}
