//! BERT and its relatives, which serve only as classifiers that give rewards.

use pistar_kernels::{Activation, Norm, NormKind, Reach};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama;
use crate::describe::architecture::{
    Architecture, Biases, EmbeddingOptions, EncoderOptions, LogitOptions, PoolerActivation, Pooling, Residual,
};
use crate::describe::family::Family;
use crate::describe::layer_kind::{AttentionKind, LayerKind};
use crate::describe::names::{EncoderNames, Names};
use crate::describe::options::{
    allow_only, each_layer, equal_heads, nonlinearity, with_aliases, with_defaults,
};
use crate::error::ConfigProblem;

pub(super) const BERT_ENCODER: EncoderNames = EncoderNames {
    token_types: "embeddings.token_type_embeddings",
    embedding_norm: "embeddings.LayerNorm",
    distances: None,
    pooler: "bert.pooler.dense",
    pooler_norm: None,
    output: "classifier",
};

pub(super) const BERT: Names = Names {
    language_model: "BertForMaskedLM",
    classifier: "BertForSequenceClassification",
    language_head: "cls.predictions.decoder",
    backbone: "bert.",
    token_embedding: "embeddings.word_embeddings",
    position_embedding: "embeddings.position_embeddings",
    final_norm: None,
    layers: "encoder.layer",
    attention_norm: Some("attention.output.LayerNorm"),
    qkv: &["attention.self.query", "attention.self.key", "attention.self.value"],
    attention_output: "attention.output.dense",
    feed_forward_norm: Some("output.LayerNorm"),
    up: &["intermediate.dense"],
    down: "output.dense",
    usual_lora_targets: &[],
    encoder: Some(BERT_ENCODER),
    ..llama::NAMES
};

const ROBERTA: Names = Names {
    language_model: "RobertaForMaskedLM",
    classifier: "RobertaForSequenceClassification",
    backbone: "roberta.",
    encoder: Some(EncoderNames { pooler: "classifier.dense", output: "classifier.out_proj", ..BERT_ENCODER }),
    ..BERT
};

const XLM_ROBERTA: Names = Names {
    language_model: "XLMRobertaForMaskedLM",
    classifier: "XLMRobertaForSequenceClassification",
    ..ROBERTA
};

const DISTILBERT: Names = Names {
    language_model: "DistilBertForMaskedLM",
    classifier: "DistilBertForSequenceClassification",
    backbone: "distilbert.",
    layers: "transformer.layer",
    attention_norm: Some("sa_layer_norm"),
    qkv: &["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    attention_output: "attention.out_lin",
    feed_forward_norm: Some("output_layer_norm"),
    up: &["ffn.lin1"],
    down: "ffn.lin2",
    encoder: Some(EncoderNames { pooler: "pre_classifier", ..BERT_ENCODER }),
    ..BERT
};

/// DistilBERT's class takes three of BERT's names in the place of its own. Then all are read under BERT's.
const DISTILBERT_ALIASES: [(&str, &str); 8] = [
    ("hidden_size", "dim"),
    ("num_attention_heads", "n_heads"),
    ("num_hidden_layers", "n_layers"),
    ("dim", "hidden_size"),
    ("n_heads", "num_attention_heads"),
    ("n_layers", "num_hidden_layers"),
    ("hidden_dim", "intermediate_size"),
    ("activation", "hidden_act"),
];

#[derive(Deserialize)]
struct Options {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    hidden_act: String,
    max_position_embeddings: usize,
    layer_norm_eps: f32,
    type_vocab_size: usize,
    pad_token_id: Option<usize>,
}

fn filled(family: Family, json: &Map<String, Value>) -> Value {
    if family == Family::DistilBert {
        let defaults = json!({
            "vocab_size": 30_522, "dim": 768, "hidden_dim": 3072, "n_layers": 6, "n_heads": 12, "activation": "gelu",
            "max_position_embeddings": 512, "layer_norm_eps": 1e-12, "type_vocab_size": 0,
        });
        return with_aliases(with_defaults(json, defaults), &DISTILBERT_ALIASES);
    }
    let vocabulary = if family == Family::Roberta { 50_265 } else { 30_522 };
    let defaults = json!({
        "vocab_size": vocabulary, "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
        "num_attention_heads": 12, "hidden_act": "gelu", "max_position_embeddings": 512, "layer_norm_eps": 1e-12,
        "type_vocab_size": 2,
    });
    with_defaults(json, defaults)
}

pub(super) fn describe(family: Family, json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    allow_only(&json, "position_embedding_type", &["absolute".into()])?;
    allow_only(&json, "is_decoder", &[false.into()])?;
    allow_only(&json, "add_cross_attention", &[false.into()])?;
    let names = match family {
        Family::DistilBert => DISTILBERT,
        Family::Roberta => ROBERTA,
        Family::XlmRoberta => XLM_ROBERTA,
        _ => BERT,
    };
    with_options(family, names, &filled(family, &json), json)
}

pub(super) fn with_options(
    family: Family,
    names: Names,
    filled: &Value,
    json: Map<String, Value>,
) -> Result<Architecture, ConfigProblem> {
    let options = Options::deserialize(filled)?;
    // RoBERTa counts positions from the id after its pad token's.
    let is_roberta = matches!(family, Family::Roberta | Family::XlmRoberta);
    let first_position = if is_roberta { options.pad_token_id.unwrap_or(1).saturating_add(1) } else { 0 };
    // DistilBERT has no token types, and its epsilon is fixed.
    let is_distilled = family == Family::DistilBert;
    let token_types = if is_distilled { 0 } else { options.type_vocab_size };
    let epsilon = if is_distilled { 1e-12 } else { options.layer_norm_eps };
    let function = nonlinearity("hidden_act", &options.hidden_act)?;
    let heads = equal_heads(options.hidden_size, options.num_attention_heads)?;
    let layer =
        LayerKind::dense(AttentionKind::new(heads, Reach::WholeSequence, None), options.intermediate_size);
    let pooler_activation = if is_distilled { PoolerActivation::Relu } else { PoolerActivation::Tanh };
    Ok(Architecture {
        family,
        names,
        vocabulary: options.vocab_size,
        context: options.max_position_embeddings.saturating_sub(first_position),
        hidden: options.hidden_size,
        layers: each_layer(options.num_hidden_layers, |_| layer.clone())?,
        norm: Norm { kind: NormKind::Layer, epsilon },
        activation: Activation { function, gated: false },
        embedding: EmbeddingOptions {
            first_position: Some(first_position),
            token_types,
            ..EmbeddingOptions::TOKENS_ONLY
        },
        residual: Residual::NormedAfter,
        biases: Biases::ALL,
        tied: true,
        residual_scale: 1.0,
        logits: LogitOptions::PLAIN,
        encoder: Some(EncoderOptions {
            pooling: Pooling::First,
            pooler_activation,
            pooler_has_bias: true,
            distances: None,
        }),
        is_multimodal: false,
        json,
    })
}
