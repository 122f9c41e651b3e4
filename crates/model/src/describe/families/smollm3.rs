//! SmolLM3: a Llama in which some layers have no positions.

use std::num::NonZero;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama;
use crate::describe::architecture::Architecture;
use crate::describe::family::Family;
use crate::describe::layer_kind::AttentionKind;
use crate::describe::names::Names;
use crate::error::ConfigProblem;

const NAMES: Names = llama::names("SmolLM3ForCausalLM", "SmolLM3ForSequenceClassification");

#[derive(Deserialize)]
struct Options {
    /// Despite its name, 1 for each layer that rotates.
    no_rope_layers: Option<Vec<u8>>,
    no_rope_layer_interval: NonZero<usize>,
    use_sliding_window: Option<bool>,
}

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    let defaults = json!({
        "vocab_size": 128_256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
        "num_key_value_heads": 4, "max_position_embeddings": 32_768, "no_rope_layer_interval": 4, "tie_word_embeddings": true,
    });
    let filled = llama::filled(&json, defaults);
    let shared = llama::Options::deserialize(&filled)?;
    let own = Options::deserialize(&filled)?;
    if own.no_rope_layers.as_ref().is_some_and(|listed| listed.len() < shared.num_hidden_layers) {
        return Err(ConfigProblem::Impossible("`no_rope_layers` has too few layers".into()));
    }
    let rotates = |layer: usize| match &own.no_rope_layers {
        Some(listed) => listed[layer] != 0,
        None => !(layer + 1).is_multiple_of(own.no_rope_layer_interval.get()),
    };
    let windows = shared
        .windows(shared.sliding_window, |layer| own.use_sliding_window == Some(true) && !rotates(layer))?;
    let attention = shared.attention(&json, 2e6)?;
    let layers = shared.dense_layers(|layer| AttentionKind {
        rotary: attention.rotary.clone().filter(|_| rotates(layer)),
        ..attention.within(windows[layer])
    })?;
    Ok(Architecture { biases: shared.biases(), ..shared.architecture(Family::SmolLm3, NAMES, layers, json)? })
}
