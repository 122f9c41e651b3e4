//! Qwen2, Qwen3, and Qwen3's mixtures of experts.

use std::num::NonZero;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama;
use crate::describe::architecture::{Architecture, Biases};
use crate::describe::family::Family;
use crate::describe::layer_kind::{ExpertsKind, FeedForwardKind, QkvNorms};
use crate::describe::names::{ExpertNames, ExpertStorage, Names};
use crate::describe::options::with_aliases;
use crate::error::ConfigProblem;

const QWEN2: Names = llama::names("Qwen2ForCausalLM", "Qwen2ForSequenceClassification");
const QWEN3: Names = llama::names("Qwen3ForCausalLM", "Qwen3ForSequenceClassification");
const QWEN3_MOE: Names = Names {
    experts: Some(ExpertNames {
        router: "mlp.gate",
        stored_router: "mlp.gate",
        experts: "mlp.experts",
        storage: ExpertStorage::Separate,
    }),
    ..llama::names("Qwen3MoeForCausalLM", "Qwen3MoeForSequenceClassification")
};

#[derive(Deserialize)]
struct Windows {
    use_sliding_window: Option<bool>,
    max_window_layers: Option<usize>,
}

#[derive(Deserialize)]
struct Experts {
    num_experts: usize,
    num_experts_per_tok: usize,
    moe_intermediate_size: usize,
    norm_topk_prob: Option<bool>,
    decoder_sparse_step: NonZero<usize>,
    mlp_only_layers: Option<Vec<usize>>,
}

pub(super) fn describe(family: Family, json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    let filled =
        with_aliases(llama::filled(&json, defaults(family)), &[("num_local_experts", "num_experts")]);
    let shared = llama::Options::deserialize(&filled)?;
    let own = Windows::deserialize(&filled)?;
    let first_windowed = if family == Family::Qwen3Moe { 0 } else { own.max_window_layers.unwrap_or(28) };
    let window = shared.sliding_window.filter(|_| own.use_sliding_window == Some(true));
    let windows = shared.windows(window, |layer| layer >= first_windowed)?;

    let mut attention = shared.attention(&json, 1e4)?;
    let (names, biases) = match family {
        Family::Qwen2 => (QWEN2, Biases { qkv: true, ..Biases::NONE }),
        Family::Qwen3 => (QWEN3, shared.attention_biases()),
        _ => (QWEN3_MOE, shared.attention_biases()),
    };
    if family != Family::Qwen2 {
        attention.norms = QkvNorms::ByHead;
    }
    let mut layers = shared.dense_layers(|layer| attention.within(windows[layer]))?;
    if family == Family::Qwen3Moe {
        let experts = Experts::deserialize(&filled)?;
        for (index, layer) in layers.iter_mut().enumerate() {
            layer.feed_forward = experts.of_layer(index).unwrap_or(layer.feed_forward);
        }
    }
    Ok(Architecture { biases, ..shared.architecture(family, names, layers, json)? })
}

impl Experts {
    fn of_layer(&self, layer: usize) -> Option<FeedForwardKind> {
        let is_dense = self.mlp_only_layers.iter().flatten().any(|&dense| dense == layer)
            || !(layer + 1).is_multiple_of(self.decoder_sparse_step.get());
        (!is_dense && self.num_experts > 0).then_some(FeedForwardKind::Experts(ExpertsKind {
            count: self.num_experts,
            active: self.num_experts_per_tok,
            intermediate: self.moe_intermediate_size,
            normalises: self.norm_topk_prob == Some(true),
        }))
    }
}

fn defaults(family: Family) -> Value {
    let mut defaults = match family {
        Family::Qwen2 => json!({"intermediate_size": 22_016, "num_key_value_heads": 32}),
        Family::Qwen3 => json!({"intermediate_size": 22_016, "num_key_value_heads": 32, "head_dim": 128}),
        _ => json!({
            "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24, "num_key_value_heads": 4,
            "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "decoder_sparse_step": 1,
        }),
    };
    defaults["vocab_size"] = json!(151_936);
    defaults["max_position_embeddings"] = json!(32_768);
    defaults["sliding_window"] = json!(4096);
    defaults
}
