//! Gemma 4's dense text models. Full layers have wider heads, late layers may use earlier ones' keys and values, and
//! each layer may get an embedding of its own.

use std::collections::BTreeMap;

use pistar_kernels::{Heads, Reach};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{gemma3, llama};
use crate::describe::architecture::{Architecture, EmbeddingOptions, LogitOptions};
use crate::describe::family::Family;
use crate::describe::layer_kind::{AttentionKind, KeySource, LayerKind, QkvNorms};
use crate::describe::names::{Names, PerLayerEmbeddingNames};
use crate::describe::options::allow_only;
use crate::describe::rotary::{Defaults, RopesByLayerType, Rotary};
use crate::error::ConfigProblem;

const NAMES: Names = Names {
    language_model: "Gemma4ForCausalLM",
    // transformers has no such class. The name follows its pattern.
    classifier: "Gemma4TextForSequenceClassification",
    layer_scale: Some("layer_scalar"),
    per_layer_embedding: Some(PerLayerEmbeddingNames {
        table: "embed_tokens_per_layer",
        projection: "per_layer_model_projection",
        projection_norm: "per_layer_projection_norm",
        gate: "per_layer_input_gate",
        output: "per_layer_projection",
        output_norm: "post_per_layer_input_norm",
    }),
    ..gemma3::NAMES
};

#[derive(Deserialize)]
struct Options {
    global_head_dim: usize,
    num_global_key_value_heads: Option<usize>,
    /// By the layer's number. It takes the place of the two above.
    per_layer_config: Option<BTreeMap<String, LayerOptions>>,
    attention_k_eq_v: bool,
    num_kv_shared_layers: usize,
    use_double_wide_mlp: bool,
    hidden_size_per_layer_input: Option<usize>,
    vocab_size_per_layer_input: usize,
    final_logit_softcapping: Option<f32>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct LayerOptions {
    head_dim: Option<usize>,
    num_key_value_heads: Option<usize>,
}

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    allow_only(&json, "enable_moe_block", &[false.into()])?;
    allow_only(&json, "use_bidirectional_attention", &["vision".into()])?;
    let defaults = json!({
        "num_hidden_layers": 30, "vocab_size": 262_144, "sliding_window": 512, "global_head_dim": 512,
        "attention_k_eq_v": false, "num_kv_shared_layers": 0, "use_double_wide_mlp": false,
        "hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262_144,
    });
    let filled = gemma3::filled(&json, defaults);
    let shared = llama::Options::deserialize(&filled)?;
    let own = Options::deserialize(&filled)?;
    let layers = own.layers(&shared, &json)?;

    let gemma = gemma3::architecture(Family::Gemma4, NAMES, &filled, layers, json)?;
    let per_layer = own.hidden_size_per_layer_input.unwrap_or(0);
    if per_layer > 0 && own.vocab_size_per_layer_input != gemma.vocabulary {
        let value = own.vocab_size_per_layer_input.to_string();
        return Err(ConfigProblem::Unsupported { option: "vocab_size_per_layer_input", value });
    }
    Ok(Architecture {
        embedding: EmbeddingOptions { per_layer, ..gemma.embedding },
        logits: LogitOptions { scale: 1.0, cap: own.final_logit_softcapping },
        ..gemma
    })
}

impl Options {
    fn layers(
        &self,
        shared: &llama::Options,
        json: &Map<String, Value>,
    ) -> Result<Vec<LayerKind>, ConfigProblem> {
        let mut ropes = RopesByLayerType::read(json)?;
        if json.get("rope_parameters").is_none_or(Value::is_null) {
            let full = json!({"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6});
            ropes.full = serde_json::from_value(full)?;
        }
        let mut windows = shared.windows(shared.sliding_window, |layer| !(layer + 1).is_multiple_of(6))?;
        // transformers makes the last layer a full one, whatever the config says.
        *windows.last_mut().expect("there is a layer") = None;
        let first_sharing = windows.len().saturating_sub(self.num_kv_shared_layers);

        let mut layers: Vec<LayerKind> = Vec::new();
        for (index, &window) in windows.iter().enumerate() {
            let heads = self.heads(shared.heads(), index, window.is_none());
            let rope = window.map_or(&ropes.full, |_| &ropes.sliding);
            let rotary =
                Rotary::read(rope, Defaults { head_size: heads.size, ..shared.rotary_defaults(1e4) })?;
            let attention =
                AttentionKind::new(heads, Reach::Ancestors, Some(rotary.scaling_scores(1.0)?)).within(window);
            let is_alike = |other: &LayerKind| {
                other.attention().is_some_and(|other| (other.reach, other.heads) == (attention.reach, heads))
            };
            let keys = if index >= first_sharing {
                let lacking = || {
                    ConfigProblem::Impossible(format!("layer {index} has no earlier one to share keys with"))
                };
                KeySource::Layer(layers[..first_sharing].iter().rposition(is_alike).ok_or_else(lacking)?)
            } else if self.attention_k_eq_v && window.is_none() {
                KeySource::OwnAsValues
            } else {
                KeySource::Own
            };
            let widening = if self.use_double_wide_mlp && index >= first_sharing { 2 } else { 1 };
            let attention = AttentionKind { norms: QkvNorms::ByHeadWithValues, keys, ..attention };
            layers.push(LayerKind::dense(attention, shared.intermediate_size.saturating_mul(widening)));
        }
        Ok(layers)
    }

    fn heads(&self, usual: Heads, layer: usize, is_full: bool) -> Heads {
        let own = match &self.per_layer_config {
            Some(by_layer) => {
                by_layer.iter().find(|(number, _)| number.parse() == Ok(layer)).map(|(_, own)| *own)
            }
            None => is_full.then_some(LayerOptions {
                head_dim: Some(self.global_head_dim),
                num_key_value_heads: self.num_global_key_value_heads.filter(|_| self.attention_k_eq_v),
            }),
        };
        let own = own.unwrap_or_default();
        Heads {
            key_value: own.num_key_value_heads.unwrap_or(usual.key_value),
            size: own.head_dim.unwrap_or(usual.size),
            ..usual
        }
    }
}
