//! Phi-3 and Phi-4: a Llama whose stacked projections are stored as one.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama;
use crate::describe::architecture::Architecture;
use crate::describe::family::Family;
use crate::describe::names::Names;
use crate::describe::rotary::{Defaults, Rotary};
use crate::error::ConfigProblem;

const NAMES: Names = Names {
    qkv: &["self_attn.qkv_proj"],
    up: &["mlp.gate_up_proj"],
    usual_lora_targets: &["qkv_proj"],
    ..llama::names("Phi3ForCausalLM", "Phi3ForSequenceClassification")
};

#[derive(Deserialize)]
struct Options {
    original_max_position_embeddings: usize,
    partial_rotary_factor: f64,
}

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    let defaults = json!({
        "vocab_size": 32_064, "hidden_size": 3072, "intermediate_size": 8192, "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "partial_rotary_factor": 1,
    });
    let filled = llama::filled(&json, defaults);
    let shared = llama::Options::deserialize(&filled)?;
    let own = Options::deserialize(&filled)?;

    let mut rope = Rotary::parameters_in(&json);
    let kind = rope.get("rope_type").or(rope.get("type")).and_then(Value::as_str);
    if matches!(kind, Some("su" | "yarn")) {
        rope.insert("rope_type".into(), "longrope".into());
    }
    rope.insert("original_max_position_embeddings".into(), own.original_max_position_embeddings.into());
    let rotary =
        Rotary::read(&rope, Defaults { share: own.partial_rotary_factor, ..shared.rotary_defaults(1e4) })?;
    let attention = shared.rotated_by(rotary).within(shared.sliding_window);
    shared.architecture(Family::Phi3, NAMES, shared.dense_layers(|_| attention.clone())?, json)
}
