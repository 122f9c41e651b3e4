use pistar_kernels::{Activation, Heads, Norm, NormKind};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Family, Names, nonlinearity, only};
use crate::Architecture;
use crate::architecture::Positions;
use crate::error::ConfigProblem;

pub(super) const NAMES: Names = Names {
    model_type: "llama",
    language_model: "LlamaForCausalLM",
    classifier: "LlamaForSequenceClassification",
    backbone: "model.",
    token_embedding: "embed_tokens",
    position_embedding: "embed_positions",
    final_norm: "norm",
    layers: "layers",
    attention_norm: "input_layernorm",
    qkv: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    attention_output: "self_attn.o_proj",
    feed_forward_norm: "post_attention_layernorm",
    up: &["mlp.gate_proj", "mlp.up_proj"],
    down: "mlp.down_proj",
    transposed: false,
    usual_lora_targets: &["q_proj", "v_proj"],
};

#[derive(Deserialize)]
struct Options {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: Option<usize>,
    hidden_act: Option<String>,
    rms_norm_eps: Option<f32>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    tie_word_embeddings: Option<bool>,
    /// transformers 4 writes these two.
    rope_theta: Option<f32>,
    rope_scaling: Option<Map<String, Value>>,
    /// transformers 5 writes this one.
    rope_parameters: Option<Map<String, Value>>,
}

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    only(&json, "partial_rotary_factor", &[1.into(), 1.0.into()])?;
    let options = Options::deserialize(&json)?;
    let mut theta = options.rope_theta.unwrap_or(10_000.0);
    for rope in [&options.rope_parameters, &options.rope_scaling].into_iter().flatten() {
        only(rope, "rope_type", &["default".into()])?;
        only(rope, "type", &["default".into()])?;
        only(rope, "partial_rotary_factor", &[1.into(), 1.0.into()])?;
        theta = rope.get("rope_theta").and_then(Value::as_f64).map_or(theta, |theta| theta as f32);
    }
    let query = options.num_attention_heads;
    let size = options.head_dim.unwrap_or(options.hidden_size / query.max(1));
    let function = nonlinearity("hidden_act", options.hidden_act.as_deref().unwrap_or("silu"))?;
    Ok(Architecture {
        family: Family::Llama,
        vocabulary: options.vocab_size,
        context: options.max_position_embeddings.unwrap_or(2048),
        hidden: options.hidden_size,
        layers: options.num_hidden_layers,
        heads: Heads { query, key_value: options.num_key_value_heads.unwrap_or(query), size },
        inner: options.intermediate_size,
        norm: Norm { kind: NormKind::Rms, epsilon: options.rms_norm_eps.unwrap_or(1e-6) },
        activation: Activation { function, gated: true },
        positions: Positions::Rotary { theta },
        attention_bias: options.attention_bias.unwrap_or(false),
        feed_forward_bias: options.mlp_bias.unwrap_or(false),
        tied: options.tie_word_embeddings.unwrap_or(false),
        json,
    })
}
