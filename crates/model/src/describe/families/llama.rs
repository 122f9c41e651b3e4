//! Llama, and the families that differ from it only in biases, windows and norms of heads.

use pistar_kernels::{Activation, Heads, Norm, NormKind, Reach};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::describe::architecture::{
    Architecture, AttentionKind, Biases, EmbeddingOptions, Residual, Window,
};
use crate::describe::family::Family;
use crate::describe::names::{Names, Storage};
use crate::describe::options::{allow_only, nonlinearity, with_defaults};
use crate::describe::rotary::{Defaults, Rotary};
use crate::error::ConfigProblem;

pub(super) const NAMES: Names = Names {
    language_model: "LlamaForCausalLM",
    classifier: "LlamaForSequenceClassification",
    language_head: "lm_head",
    backbone: "model.",
    token_embedding: "embed_tokens",
    position_embedding: "embed_positions",
    final_norm: "norm",
    layers: "layers",
    attention_norm: "input_layernorm",
    qkv: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    head_norms: None,
    attention_output: "self_attn.o_proj",
    feed_forward_norm: "post_attention_layernorm",
    up: &["mlp.gate_proj", "mlp.up_proj"],
    down: "mlp.down_proj",
    output_norms: None,
    storage: Storage::Plain,
    usual_lora_targets: &["q_proj", "v_proj"],
    encoder: None,
};

pub(super) const MISTRAL: Names =
    Names { language_model: "MistralForCausalLM", classifier: "MistralForSequenceClassification", ..NAMES };

pub(super) const QWEN2: Names =
    Names { language_model: "Qwen2ForCausalLM", classifier: "Qwen2ForSequenceClassification", ..NAMES };

pub(super) const QWEN3: Names = Names {
    language_model: "Qwen3ForCausalLM",
    classifier: "Qwen3ForSequenceClassification",
    head_norms: Some(["self_attn.q_norm", "self_attn.k_norm"]),
    ..NAMES
};

#[derive(Deserialize)]
pub(super) struct Options {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    pub num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: usize,
    hidden_act: Option<String>,
    rms_norm_eps: Option<f32>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    tie_word_embeddings: Option<bool>,
    rope_theta: Option<f32>,
    pub sliding_window: Option<usize>,
    use_sliding_window: Option<bool>,
    max_window_layers: Option<usize>,
    pub layer_types: Option<Vec<String>>,
}

pub(super) fn describe(
    family: Family,
    names: &'static Names,
    json: Map<String, Value>,
) -> Result<Architecture, ConfigProblem> {
    let options = Options::deserialize(with_defaults(&json, defaults(family)))?;
    let rotary = options.rotary(&json, &Rotary::parameters_in(&json), 10_000.0)?;
    let local = |tokens| AttentionKind { reach: Reach::Window(tokens), rotary: Some(rotary) };
    let layers = options.num_hidden_layers;
    let window = match (family, options.sliding_window) {
        (Family::Mistral, Some(tokens)) => {
            // transformers makes another class of a Mistral that has these.
            allow_only(&json, "layer_types", &[])?;
            Some(Window::new(local(tokens), layers, None, |_| true)?)
        }
        (Family::Qwen2 | Family::Qwen3, Some(tokens)) if options.use_sliding_window == Some(true) => {
            let first = options.max_window_layers.unwrap_or(28);
            Some(Window::new(local(tokens), layers, options.layer_types.as_deref(), |layer| layer >= first)?)
        }
        (Family::Llama, _) => None,
        _ => {
            options.require_full_attention()?;
            None
        }
    };
    let function = nonlinearity("hidden_act", options.hidden_act.as_deref().unwrap_or("silu"))?;
    Ok(options.architecture(family, names, Activation { function, gated: true }, rotary, window, json))
}

fn defaults(family: Family) -> Value {
    let mut defaults = match family {
        Family::Mistral => json!({
            "vocab_size": 32_000, "intermediate_size": 14_336, "max_position_embeddings": 131_072,
            "num_key_value_heads": 8, "sliding_window": 4096,
        }),
        Family::Qwen2 | Family::Qwen3 => json!({
            "vocab_size": 151_936, "intermediate_size": 22_016, "max_position_embeddings": 32_768,
            "num_key_value_heads": 32, "sliding_window": 4096,
        }),
        _ => json!({"vocab_size": 32_000, "intermediate_size": 11_008, "max_position_embeddings": 2048}),
    };
    defaults["hidden_size"] = json!(4096);
    defaults["num_hidden_layers"] = json!(32);
    defaults["num_attention_heads"] = json!(32);
    if family == Family::Qwen3 {
        defaults["head_dim"] = json!(128);
    }
    defaults
}

impl Options {
    /// For a model that has no window.
    pub fn require_full_attention(&self) -> Result<(), ConfigProblem> {
        match self.layer_types.iter().flatten().find(|kind| *kind != "full_attention") {
            Some(kind) => Err(ConfigProblem::Impossible(format!(
                "`layer_types` has {kind:?}, and the model has no sliding window"
            ))),
            None => Ok(()),
        }
    }

    pub fn head_size(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads.max(1))
    }

    pub fn rotary(
        &self,
        json: &Map<String, Value>,
        parameters: &Map<String, Value>,
        theta: f32,
    ) -> Result<Rotary, ConfigProblem> {
        for options in [json, parameters] {
            allow_only(options, "partial_rotary_factor", &[1.into(), 1.0.into()])?;
        }
        allow_only(json, "original_max_position_embeddings", &[])?;
        let theta = self.rope_theta.unwrap_or(theta);
        let context = self.max_position_embeddings;
        Rotary::read(parameters, Defaults { theta, share: 1.0, head_size: self.head_size(), context })
    }

    pub fn architecture(
        &self,
        family: Family,
        names: &'static Names,
        activation: Activation,
        rotary: Rotary,
        window: Option<Window>,
        json: Map<String, Value>,
    ) -> Architecture {
        // Each family's class reads only some of these options.
        let in_attention = self.attention_bias == Some(true);
        let feed_forward = self.mlp_bias == Some(true);
        let biases = match family {
            Family::Mistral => Biases::NONE,
            Family::Qwen2 => Biases { qkv: true, ..Biases::NONE },
            _ => Biases {
                qkv: in_attention,
                attention_output: in_attention,
                feed_forward: feed_forward && family == Family::Llama,
            },
        };
        let query = self.num_attention_heads;
        Architecture {
            family,
            names,
            vocabulary: self.vocab_size,
            context: self.max_position_embeddings,
            hidden: self.hidden_size,
            layers: self.num_hidden_layers,
            heads: Heads {
                query,
                key_value: self.num_key_value_heads.unwrap_or(query),
                size: self.head_size(),
            },
            intermediate: self.intermediate_size,
            norm: Norm { kind: NormKind::Rms, epsilon: self.rms_norm_eps.unwrap_or(1e-6) },
            activation,
            embedding: EmbeddingOptions::TOKENS_ONLY,
            attention: AttentionKind { reach: Reach::Ancestors, rotary: Some(rotary) },
            window,
            residual: Residual::Sequential,
            biases,
            tied: self.tie_word_embeddings.unwrap_or(false),
            json,
        }
    }
}
