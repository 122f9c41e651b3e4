//! DeBERTa V3, as a classifier that gives rewards: a BERT whose attention has terms for the distances between tokens.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::bert;
use crate::describe::architecture::{Architecture, DistanceBuckets, PoolerActivation, check_sizes};
use crate::describe::family::Family;
use crate::describe::names::{EncoderNames, Names};
use crate::describe::options::{allow_only, nonlinearity, with_defaults};
use crate::error::ConfigProblem;

const NAMES: Names = Names {
    language_model: "DebertaV2ForMaskedLM",
    classifier: "DebertaV2ForSequenceClassification",
    backbone: "deberta.",
    qkv: &["attention.self.query_proj", "attention.self.key_proj", "attention.self.value_proj"],
    encoder: Some(EncoderNames {
        distances: Some(["encoder.rel_embeddings", "encoder.LayerNorm"]),
        pooler: "pooler.dense",
        ..bert::BERT_ENCODER
    }),
    ..bert::BERT
};

#[derive(Deserialize)]
struct Options {
    max_relative_positions: i64,
    position_buckets: i64,
    position_biased_input: bool,
    pooler_hidden_act: String,
}

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    let defaults = json!({
        "vocab_size": 128_100, "hidden_size": 1536, "intermediate_size": 6144, "num_hidden_layers": 24,
        "num_attention_heads": 24, "hidden_act": "gelu", "max_position_embeddings": 512, "layer_norm_eps": 1e-7,
        "type_vocab_size": 0, "relative_attention": false, "share_att_key": false, "pos_att_type": "none",
        "norm_rel_ebd": "none", "max_relative_positions": -1, "position_buckets": -1, "position_biased_input": true,
        "pooler_hidden_act": "gelu",
    });
    let filled = with_defaults(&json, defaults);
    let own = Options::deserialize(&filled)?;
    let mut architecture = bert::with_options(Family::Deberta, NAMES, &filled, json)?;

    let Value::Object(mut filled) = filled else { unreachable!("it is a config") };
    // Here a null turns the terms off.
    filled["pos_att_type"] =
        Some(filled["pos_att_type"].take()).filter(|terms| !terms.is_null()).unwrap_or("none".into());
    let both_terms = [json!("p2c|c2p"), json!("c2p|p2c"), json!(["p2c", "c2p"]), json!(["c2p", "p2c"])];
    allow_only(&filled, "pos_att_type", &both_terms)?;
    allow_only(&filled, "relative_attention", &[true.into()])?;
    allow_only(&filled, "share_att_key", &[true.into()])?;
    allow_only(&filled, "norm_rel_ebd", &["layer_norm".into()])?;
    allow_only(&filled, "conv_kernel_size", &[0.into()])?;

    let positive = |number: i64| usize::try_from(number).ok().filter(|&number| number > 0);
    let farthest = positive(own.max_relative_positions).unwrap_or(architecture.context);
    let buckets = positive(own.position_buckets);
    let distances =
        DistanceBuckets { span: buckets.unwrap_or(farthest), farthest: buckets.map(|_| farthest) };
    check_sizes(&[distances.span, distances.span / 2, farthest.saturating_sub(distances.span / 2 + 1)])?;
    let encoder = architecture.encoder.as_mut().expect("it is an encoder");
    encoder.distances = Some(distances);
    encoder.pooler_activation =
        PoolerActivation::Usual(nonlinearity("pooler_hidden_act", &own.pooler_hidden_act)?);
    architecture.embedding.first_position = own.position_biased_input.then_some(0);
    Ok(architecture)
}
