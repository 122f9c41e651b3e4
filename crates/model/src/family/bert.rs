//! BERT and its relatives, which serve only as classifiers that give rewards.

use pistar_kernels::{Activation, Norm, NormKind, Reach};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{EncoderNames, Family, Names, Storage, equal_heads, nonlinearity, only, with_defaults};
use crate::Architecture;
use crate::architecture::{Attention, Biases, Embedding, Wiring};
use crate::error::ConfigProblem;

const BERT_ENCODER: EncoderNames = EncoderNames {
    token_types: "embeddings.token_type_embeddings",
    pooler: "bert.pooler.dense",
    after_pooler: f32::tanh,
    output: "classifier",
};

pub(super) const BERT: Names = Names {
    model_type: "bert",
    language_model: "BertForMaskedLM",
    classifier: "BertForSequenceClassification",
    language_head: "cls.predictions.decoder",
    backbone: "bert.",
    token_embedding: "embeddings.word_embeddings",
    position_embedding: "embeddings.position_embeddings",
    final_norm: "embeddings.LayerNorm",
    layers: "encoder.layer",
    attention_norm: "attention.output.LayerNorm",
    qkv: &["attention.self.query", "attention.self.key", "attention.self.value"],
    head_norms: None,
    attention_output: "attention.output.dense",
    feed_forward_norm: "output.LayerNorm",
    up: &["intermediate.dense"],
    down: "output.dense",
    output_norms: None,
    storage: Storage::Plain,
    usual_lora_targets: &[],
    encoder: Some(BERT_ENCODER),
};

pub(super) const ROBERTA: Names = Names {
    model_type: "roberta",
    language_model: "RobertaForMaskedLM",
    classifier: "RobertaForSequenceClassification",
    backbone: "roberta.",
    encoder: Some(EncoderNames { pooler: "classifier.dense", output: "classifier.out_proj", ..BERT_ENCODER }),
    ..BERT
};

pub(super) const DISTILBERT: Names = Names {
    model_type: "distilbert",
    language_model: "DistilBertForMaskedLM",
    classifier: "DistilBertForSequenceClassification",
    backbone: "distilbert.",
    layers: "transformer.layer",
    attention_norm: "sa_layer_norm",
    qkv: &["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    attention_output: "attention.out_lin",
    feed_forward_norm: "output_layer_norm",
    up: &["ffn.lin1"],
    down: "ffn.lin2",
    encoder: Some(EncoderNames { pooler: "pre_classifier", after_pooler: relu, ..BERT_ENCODER }),
    ..BERT
};

/// Unlike `f32::max`, this keeps a NaN.
fn relu(value: f32) -> f32 {
    if value < 0.0 { 0.0 } else { value }
}

/// The aliases are DistilBERT's names.
#[derive(Deserialize)]
struct Options {
    vocab_size: usize,
    #[serde(alias = "dim")]
    hidden_size: usize,
    #[serde(alias = "hidden_dim")]
    intermediate_size: usize,
    #[serde(alias = "n_layers")]
    num_hidden_layers: usize,
    #[serde(alias = "n_heads")]
    num_attention_heads: usize,
    #[serde(alias = "activation")]
    hidden_act: Option<String>,
    max_position_embeddings: usize,
    layer_norm_eps: f32,
    type_vocab_size: usize,
    pad_token_id: Option<usize>,
}

pub(super) fn describe(family: Family, json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    only(&json, "position_embedding_type", &["absolute".into()])?;
    only(&json, "is_decoder", &[false.into()])?;
    only(&json, "add_cross_attention", &[false.into()])?;
    let defaults = json!({"max_position_embeddings": 512, "layer_norm_eps": 1e-12, "type_vocab_size": 2});
    let options = Options::deserialize(with_defaults(&json, defaults))?;
    // RoBERTa counts positions from the id after its pad token's.
    let first_position =
        if family == Family::Roberta { options.pad_token_id.unwrap_or(1).saturating_add(1) } else { 0 };
    let (token_types, epsilon) = match family {
        Family::DistilBert => (0, 1e-12),
        _ => (options.type_vocab_size, options.layer_norm_eps),
    };
    let function = nonlinearity("hidden_act", options.hidden_act.as_deref().unwrap_or("gelu"))?;
    Ok(Architecture {
        family,
        vocabulary: options.vocab_size,
        context: options.max_position_embeddings.saturating_sub(first_position),
        hidden: options.hidden_size,
        layers: options.num_hidden_layers,
        heads: equal_heads(options.hidden_size, options.num_attention_heads)?,
        inner: options.intermediate_size,
        norm: Norm { kind: NormKind::Layer, epsilon },
        activation: Activation { function, gated: false },
        embedding: Embedding { first_position: Some(first_position), token_types, ..Embedding::TOKENS_ONLY },
        attention: Attention { reach: Reach::WholeSequence, rotary: None },
        window: None,
        wiring: Wiring::InTurn,
        biases: Biases::ALL,
        tied: true,
        json,
    })
}
