//! Qwen3.5, in which most layers are gated DeltaNets and the others have gated attention.

use std::num::NonZero;

use pistar_kernels::{DeltaHeads, Norm, NormKind};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama;
use crate::describe::architecture::Architecture;
use crate::describe::family::Family;
use crate::describe::layer_kind::{AttentionKind, DeltaNetKind, MixerKind, QkvNorms};
use crate::describe::names::{DeltaNetNames, Names};
use crate::describe::options::{allow_only, layers_of_type};
use crate::describe::rotary::{Defaults, Rotary};
use crate::error::ConfigProblem;

const NAMES: Names = Names {
    delta_net: Some(DeltaNetNames {
        inputs: [
            "linear_attn.in_proj_qkv",
            "linear_attn.in_proj_z",
            "linear_attn.in_proj_b",
            "linear_attn.in_proj_a",
        ],
        convolution: "linear_attn.conv1d",
        decay: ["linear_attn.A_log", "linear_attn.dt_bias"],
        norm: "linear_attn.norm",
        output: "linear_attn.out_proj",
    }),
    ..llama::names("Qwen3_5ForCausalLM", "Qwen3_5TextForSequenceClassification")
};

#[derive(Deserialize)]
struct Options {
    linear_conv_kernel_dim: usize,
    linear_key_head_dim: usize,
    linear_value_head_dim: usize,
    linear_num_key_heads: usize,
    linear_num_value_heads: usize,
    full_attention_interval: NonZero<usize>,
    partial_rotary_factor: f64,
}

pub(super) fn describe(json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    allow_only(&json, "original_max_position_embeddings", &[])?;
    let defaults = json!({
        "vocab_size": 248_320, "intermediate_size": 12_288, "num_attention_heads": 16, "num_key_value_heads": 4,
        "head_dim": 256, "max_position_embeddings": 32_768, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
        "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
        "linear_num_key_heads": 16, "linear_num_value_heads": 32,
    });
    let filled = llama::filled(&json, defaults);
    let shared = llama::Options::deserialize(&filled)?;
    let own = Options::deserialize(&filled)?;

    // Text has the same position along all three axes of the multimodal rotation, which makes that the usual one.
    let defaults = Defaults { share: own.partial_rotary_factor, ..shared.rotary_defaults(1e4) };
    let rotary = Rotary::read(&Rotary::parameters_in(&json), defaults)?;
    let attention = AttentionKind { norms: QkvNorms::ByHead, is_gated: true, ..shared.rotated_by(rotary) };
    let heads = DeltaHeads {
        key: own.linear_num_key_heads,
        value: own.linear_num_value_heads,
        key_size: own.linear_key_head_dim,
        value_size: own.linear_value_head_dim,
    };
    let usually = |layer: usize| !(layer + 1).is_multiple_of(own.full_attention_interval.get());
    let recurs =
        layers_of_type("linear_attention", shared.num_hidden_layers, shared.layer_types.as_deref(), usually)?;
    let mut layers = shared.dense_layers(|_| attention.clone())?;
    for (layer, _) in layers.iter_mut().zip(recurs).filter(|(_, recurs)| *recurs) {
        layer.mixer = MixerKind::DeltaNet(DeltaNetKind { heads, taps: own.linear_conv_kernel_dim });
    }
    let llama = shared.architecture(Family::Qwen35, NAMES, layers, json)?;
    Ok(Architecture {
        norm: Norm { kind: NormKind::RmsPlusOne, ..llama.norm },
        biases: shared.attention_biases(),
        ..llama
    })
}
