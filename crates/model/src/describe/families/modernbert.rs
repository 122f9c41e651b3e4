//! ModernBERT, as a classifier that gives rewards. Its layers are a decoder's, and they see both ways.

use std::num::NonZero;

use pistar_kernels::{Activation, Norm, NormKind, Reach};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama;
use crate::describe::architecture::{Architecture, Biases, EncoderOptions, PoolerActivation, Pooling};
use crate::describe::family::Family;
use crate::describe::layer_kind::AttentionKind;
use crate::describe::names::{EncoderNames, Names};
use crate::describe::options::{allow_only, equal_heads, nonlinearity};
use crate::describe::rotary::RopesByLayerType;
use crate::error::ConfigProblem;

const NAMES: Names = Names {
    language_head: "decoder",
    token_embedding: "embeddings.tok_embeddings",
    final_norm: Some("final_norm"),
    attention_norm: Some("attn_norm"),
    qkv: &["attn.Wqkv"],
    attention_output: "attn.Wo",
    feed_forward_norm: Some("mlp_norm"),
    up: &["mlp.Wi"],
    down: "mlp.Wo",
    encoder: Some(EncoderNames {
        token_types: "",
        embedding_norm: "embeddings.norm",
        distances: None,
        pooler: "head.dense",
        pooler_norm: Some("head.norm"),
        output: "classifier",
    }),
    ..llama::names("ModernBertForMaskedLM", "ModernBertForSequenceClassification")
};

#[derive(Deserialize)]
struct Options {
    hidden_size: usize,
    num_attention_heads: usize,
    hidden_activation: String,
    norm_eps: f32,
    norm_bias: bool,
    local_attention: usize,
    global_attn_every_n_layers: NonZero<usize>,
    global_rope_theta: f32,
    local_rope_theta: f32,
    classifier_pooling: String,
    classifier_activation: String,
    classifier_bias: bool,
}

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    allow_only(&json, "classifier_pooling", &["cls".into(), "mean".into()])?;
    allow_only(&json, "rope_scaling", &[])?;
    allow_only(&json, "rope_theta", &[])?;
    let defaults = json!({
        "vocab_size": 50_368, "hidden_size": 768, "intermediate_size": 1152, "num_hidden_layers": 22,
        "num_attention_heads": 12, "max_position_embeddings": 8192, "hidden_activation": "gelu", "norm_eps": 1e-5,
        "norm_bias": false, "local_attention": 128, "global_attn_every_n_layers": 3, "global_rope_theta": 160_000,
        "local_rope_theta": 10_000, "classifier_pooling": "cls", "classifier_activation": "gelu", "classifier_bias": false,
    });
    let filled = llama::filled(&json, defaults);
    let shared = llama::Options::deserialize(&filled)?;
    let own = Options::deserialize(&filled)?;

    let heads = equal_heads(own.hidden_size, own.num_attention_heads)?;
    let ropes = RopesByLayerType::read(&json)?;
    let full = shared.rotary(&json, &ropes.full, own.global_rope_theta)?;
    let sliding = shared.rotary(&json, &ropes.sliding, own.local_rope_theta)?;
    let slides = |layer: usize| !layer.is_multiple_of(own.global_attn_every_n_layers.get());
    let windows = shared.windows(Some(own.local_attention / 2), slides)?;
    let layers = shared.dense_layers(|layer| match windows[layer] {
        Some(tokens) => AttentionKind::new(heads, Reach::Around(tokens), Some(sliding.clone())),
        None => AttentionKind::new(heads, Reach::WholeSequence, Some(full.clone())),
    })?;
    Ok(Architecture {
        norm: Norm { kind: NormKind::Layer, epsilon: own.norm_eps },
        activation: Activation {
            function: nonlinearity("hidden_activation", &own.hidden_activation)?,
            gated: true,
        },
        biases: Biases { norms: own.norm_bias, ..shared.biases() },
        encoder: Some(EncoderOptions {
            pooling: if own.classifier_pooling == "mean" { Pooling::Mean } else { Pooling::First },
            pooler_activation: PoolerActivation::Usual(nonlinearity(
                "classifier_activation",
                &own.classifier_activation,
            )?),
            pooler_has_bias: own.classifier_bias,
            distances: None,
        }),
        ..shared.architecture(Family::ModernBert, NAMES, layers, json)?
    })
}
