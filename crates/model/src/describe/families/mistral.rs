//! Mistral and Ministral 3: a Llama that may have a window in every layer.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama;
use crate::describe::architecture::Architecture;
use crate::describe::family::Family;
use crate::describe::names::Names;
use crate::describe::options::allow_only;
use crate::describe::rotary::Rotary;
use crate::error::ConfigProblem;

const MISTRAL: Names = llama::names("MistralForCausalLM", "MistralForSequenceClassification");
const MINISTRAL: Names = llama::names("Ministral3ForCausalLM", "Ministral3ForSequenceClassification");

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    let defaults = json!({
        "intermediate_size": 14_336, "max_position_embeddings": 131_072, "num_key_value_heads": 8, "sliding_window": 4096,
    });
    let options = llama::Options::deserialize(llama::filled(&json, defaults))?;
    if options.sliding_window.is_some() {
        // transformers makes another class of a Mistral that has these.
        allow_only(&json, "layer_types", &[])?;
    }
    let attention = options.attention(&json, 1e4)?;
    let windows = options.windows(options.sliding_window, |_| true)?;
    options.architecture(
        Family::Mistral,
        MISTRAL,
        options.dense_layers(|layer| attention.within(windows[layer]))?,
        json,
    )
}

pub(super) fn describe_ministral(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    allow_only(&json, "layer_types", &[])?;
    let defaults = json!({
        "vocab_size": 131_072, "intermediate_size": 14_336, "num_hidden_layers": 34, "num_key_value_heads": 8,
        "head_dim": 128, "max_position_embeddings": 262_144, "rms_norm_eps": 1e-5,
    });
    let options = llama::Options::deserialize(llama::filled(&json, defaults))?;
    let mut rope = Rotary::parameters_in(&json);
    if rope.is_empty() {
        rope = serde_json::from_value(json!({
            "type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16_384,
            "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1,
        }))?;
    }
    let attention = options.rotated_by(options.rotary(&json, &rope, 1e4)?).within(options.sliding_window);
    let layers = options.dense_layers(|_| attention.clone())?;
    let mut architecture = options.architecture(Family::Ministral3, MINISTRAL, layers, json)?;
    // Past the context of pretraining, queries grow with their position. pistar stops there.
    if rope.get("llama_4_scaling_beta").and_then(Value::as_f64).is_some_and(|beta| beta != 0.0)
        && let Some(first) = rope.get("original_max_position_embeddings").and_then(Value::as_u64)
    {
        architecture.context = architecture.context.min(first as usize);
    }
    Ok(architecture)
}
