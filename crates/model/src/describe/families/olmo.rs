//! OLMo 2 and 3, whose norms come after the blocks and not before them. OLMo 3 adds windows.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama;
use crate::describe::architecture::Architecture;
use crate::describe::family::Family;
use crate::describe::layer_kind::{AttentionKind, QkvNorms};
use crate::describe::names::Names;
use crate::describe::rotary::RopesByLayerType;
use crate::error::ConfigProblem;

const OLMO2: Names = Names {
    attention_norm: None,
    feed_forward_norm: None,
    output_norms: Some(["post_attention_layernorm", "post_feedforward_layernorm"]),
    ..llama::names("Olmo2ForCausalLM", "Olmo2ForSequenceClassification")
};
const OLMO3: Names =
    Names { language_model: "Olmo3ForCausalLM", classifier: "Olmo3ForSequenceClassification", ..OLMO2 };
const OLMO3_THETA: f32 = 5e5;

pub(super) fn describe(family: Family, json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    let defaults = json!({"vocab_size": 50_304, "rms_norm_eps": 1e-5, "sliding_window": 4096});
    let options = llama::Options::deserialize(llama::filled(&json, defaults))?;
    let normed = |attention| AttentionKind { norms: QkvNorms::Whole, ..attention };
    let (names, layers) = if family == Family::Olmo2 {
        let attention = normed(options.attention(&json, 1e4)?);
        (OLMO2, options.dense_layers(|_| attention.clone())?)
    } else {
        let mut ropes = RopesByLayerType::read(&json)?;
        // transformers gives `rope_theta` to the full layers alone.
        ropes.sliding.entry("rope_theta").or_insert(OLMO3_THETA.into());
        let full = normed(options.rotated_by(options.rotary(&json, &ropes.full, OLMO3_THETA)?));
        let sliding = normed(options.rotated_by(options.rotary(&json, &ropes.sliding, OLMO3_THETA)?));
        let windows = options.windows(options.sliding_window, |layer| !(layer + 1).is_multiple_of(4))?;
        let attention = |layer: usize| windows[layer].map_or(&full, |_| &sliding).within(windows[layer]);
        (OLMO3, options.dense_layers(attention)?)
    };
    Ok(Architecture {
        biases: options.attention_biases(),
        ..options.architecture(family, names, layers, json)?
    })
}
