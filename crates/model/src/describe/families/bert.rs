//! BERT and its relatives, which serve only as classifiers that give rewards.

use pistar_kernels::{Activation, Norm, NormKind, Reach};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::describe::architecture::{Architecture, AttentionKind, Biases, EmbeddingOptions, Residual};
use crate::describe::family::Family;
use crate::describe::names::{EncoderNames, Names, PoolerActivation, Storage};
use crate::describe::options::{allow_only, equal_heads, nonlinearity, with_aliases, with_defaults};
use crate::error::ConfigProblem;

const BERT_ENCODER: EncoderNames = EncoderNames {
    token_types: "embeddings.token_type_embeddings",
    pooler: "bert.pooler.dense",
    pooler_activation: PoolerActivation::Tanh,
    output: "classifier",
};

pub(super) const BERT: Names = Names {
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
    language_model: "RobertaForMaskedLM",
    classifier: "RobertaForSequenceClassification",
    backbone: "roberta.",
    encoder: Some(EncoderNames { pooler: "classifier.dense", output: "classifier.out_proj", ..BERT_ENCODER }),
    ..BERT
};

pub(super) const DISTILBERT: Names = Names {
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
    encoder: Some(EncoderNames {
        pooler: "pre_classifier",
        pooler_activation: PoolerActivation::Relu,
        ..BERT_ENCODER
    }),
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

pub(super) fn describe(
    family: Family,
    names: &'static Names,
    json: Map<String, Value>,
) -> Result<Architecture, ConfigProblem> {
    allow_only(&json, "position_embedding_type", &["absolute".into()])?;
    allow_only(&json, "is_decoder", &[false.into()])?;
    allow_only(&json, "add_cross_attention", &[false.into()])?;
    let options = Options::deserialize(filled(family, &json))?;
    // RoBERTa counts positions from the id after its pad token's.
    let first_position =
        if family == Family::Roberta { options.pad_token_id.unwrap_or(1).saturating_add(1) } else { 0 };
    // DistilBERT has no token types, and its epsilon is fixed.
    let is_distilled = family == Family::DistilBert;
    let token_types = if is_distilled { 0 } else { options.type_vocab_size };
    let epsilon = if is_distilled { 1e-12 } else { options.layer_norm_eps };
    let function = nonlinearity("hidden_act", &options.hidden_act)?;
    Ok(Architecture {
        family,
        names,
        vocabulary: options.vocab_size,
        context: options.max_position_embeddings.saturating_sub(first_position),
        hidden: options.hidden_size,
        layers: options.num_hidden_layers,
        heads: equal_heads(options.hidden_size, options.num_attention_heads)?,
        intermediate: options.intermediate_size,
        norm: Norm { kind: NormKind::Layer, epsilon },
        activation: Activation { function, gated: false },
        embedding: EmbeddingOptions {
            first_position: Some(first_position),
            token_types,
            ..EmbeddingOptions::TOKENS_ONLY
        },
        attention: AttentionKind { reach: Reach::WholeSequence, rotary: None },
        window: None,
        residual: Residual::Sequential,
        biases: Biases::ALL,
        tied: true,
        json,
    })
}
