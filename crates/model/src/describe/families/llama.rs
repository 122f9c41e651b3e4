//! Llama, which the other decoders' descriptions start from.

use pistar_kernels::{Activation, Heads, Norm, NormKind, Reach};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::describe::architecture::{Architecture, Biases, EmbeddingOptions, LogitOptions, Residual};
use crate::describe::family::Family;
use crate::describe::layer_kind::{AttentionKind, LayerKind};
use crate::describe::names::{Names, Storage};
use crate::describe::options::{allow_only, each_layer, layers_of_type, nonlinearity, with_defaults};
use crate::describe::rotary::{Defaults, Rotary};
use crate::error::ConfigProblem;

pub(super) const NAMES: Names = Names {
    language_model: "LlamaForCausalLM",
    classifier: "LlamaForSequenceClassification",
    language_head: "lm_head",
    backbone: "model.",
    token_embedding: "embed_tokens",
    position_embedding: "embed_positions",
    final_norm: Some("norm"),
    layers: "layers",
    attention_norm: Some("input_layernorm"),
    qkv: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    qk_norms: ["self_attn.q_norm", "self_attn.k_norm"],
    attention_output: "self_attn.o_proj",
    feed_forward_norm: Some("post_attention_layernorm"),
    up: &["mlp.gate_proj", "mlp.up_proj"],
    down: "mlp.down_proj",
    output_norms: None,
    layer_scale: None,
    storage: Storage::Plain,
    usual_lora_targets: &["q_proj", "v_proj"],
    experts: None,
    delta_net: None,
    per_layer_embedding: None,
    encoder: None,
};

/// Llama's names, with another family's classes.
pub(super) const fn names(language_model: &'static str, classifier: &'static str) -> Names {
    Names { language_model, classifier, ..NAMES }
}

#[derive(Deserialize)]
pub(super) struct Options {
    vocab_size: usize,
    hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: usize,
    pub hidden_act: String,
    rms_norm_eps: f32,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    tie_word_embeddings: Option<bool>,
    pub rope_theta: Option<f32>,
    pub sliding_window: Option<usize>,
    pub layer_types: Option<Vec<String>>,
}

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    let options = Options::deserialize(filled(&json, json!({})))?;
    let attention = options.attention(&json, 1e4)?;
    let layers = options.dense_layers(|_| attention.clone())?;
    Ok(Architecture { biases: options.biases(), ..options.architecture(Family::Llama, NAMES, layers, json)? })
}

/// The config with a family's defaults, and Llama's where it has none of its own.
pub(super) fn filled(json: &Map<String, Value>, defaults: Value) -> Value {
    let llama = json!({
        "vocab_size": 32_000, "hidden_size": 4096, "intermediate_size": 11_008, "num_hidden_layers": 32,
        "num_attention_heads": 32, "max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6,
    });
    with_defaults(json, with_defaults(defaults.as_object().expect("defaults are an object"), llama))
}

impl Options {
    pub fn heads(&self) -> Heads {
        let query = self.num_attention_heads;
        let size = self.head_dim.unwrap_or(self.hidden_size / query.max(1));
        Heads { query, key_value: self.num_key_value_heads.unwrap_or(query), size }
    }

    /// Those that Llama's class reads.
    pub fn biases(&self) -> Biases {
        Biases { feed_forward: self.mlp_bias == Some(true), ..self.attention_biases() }
    }

    pub fn attention_biases(&self) -> Biases {
        let in_attention = self.attention_bias == Some(true);
        Biases { qkv: in_attention, attention_output: in_attention, ..Biases::NONE }
    }

    /// `theta` is the family's default.
    pub fn rotary_defaults(&self, theta: f32) -> Defaults {
        let theta = self.rope_theta.unwrap_or(theta);
        Defaults { theta, share: 1.0, head_size: self.heads().size, context: self.max_position_embeddings }
    }

    /// For a family that rotates the whole of each head.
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
        Rotary::read(parameters, self.rotary_defaults(theta))
    }

    /// Over all ancestors, with the config's one rotation.
    pub fn attention(&self, json: &Map<String, Value>, theta: f32) -> Result<AttentionKind, ConfigProblem> {
        Ok(self.rotated_by(self.rotary(json, &Rotary::parameters_in(json), theta)?))
    }

    pub fn rotated_by(&self, rotary: Rotary) -> AttentionKind {
        AttentionKind::new(self.heads(), Reach::Ancestors, Some(rotary))
    }

    /// Each layer's window. The layers that have one are those that `layer_types` names, or without that list those for
    /// which `usually` holds.
    pub fn windows(
        &self,
        window: Option<usize>,
        usually: impl Fn(usize) -> bool,
    ) -> Result<Vec<Option<usize>>, ConfigProblem> {
        let usually = |layer| window.is_some() && usually(layer);
        let slides = layers_of_type(
            "sliding_attention",
            self.num_hidden_layers,
            self.layer_types.as_deref(),
            usually,
        )?;
        if window.is_none() && slides.contains(&true) {
            let problem = "`layer_types` has \"sliding_attention\", and the model has no sliding window";
            return Err(ConfigProblem::Impossible(problem.into()));
        }
        Ok(slides.into_iter().map(|slides| window.filter(|_| slides)).collect())
    }

    pub fn dense_layers(
        &self,
        attention: impl Fn(usize) -> AttentionKind,
    ) -> Result<Vec<LayerKind>, ConfigProblem> {
        each_layer(self.num_hidden_layers, |layer| LayerKind::dense(attention(layer), self.intermediate_size))
    }

    /// With no biases.
    pub fn architecture(
        &self,
        family: Family,
        names: Names,
        layers: Vec<LayerKind>,
        json: Map<String, Value>,
    ) -> Result<Architecture, ConfigProblem> {
        Ok(Architecture {
            family,
            names,
            vocabulary: self.vocab_size,
            context: self.max_position_embeddings,
            hidden: self.hidden_size,
            layers,
            norm: Norm { kind: NormKind::Rms, epsilon: self.rms_norm_eps },
            activation: Activation { function: nonlinearity("hidden_act", &self.hidden_act)?, gated: true },
            embedding: EmbeddingOptions::TOKENS_ONLY,
            residual: Residual::Sequential,
            residual_scale: 1.0,
            biases: Biases::NONE,
            logits: LogitOptions::PLAIN,
            tied: self.tie_word_embeddings.unwrap_or(false),
            encoder: None,
            is_multimodal: false,
            json,
        })
    }
}
