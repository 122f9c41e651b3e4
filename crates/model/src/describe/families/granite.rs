//! Granite: a Llama with four multipliers, dense or with experts. Granite 4's class is read where it has neither Mamba
//! layers nor experts.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama;
use crate::describe::architecture::{Architecture, Biases, EmbeddingOptions, LogitOptions};
use crate::describe::family::Family;
use crate::describe::layer_kind::{ExpertsKind, FeedForwardKind};
use crate::describe::names::{ExpertNames, ExpertStorage, Names};
use crate::describe::options::{allow_only, with_aliases};
use crate::describe::rotary::Rotary;
use crate::error::ConfigProblem;

// transformers has no classifiers of these families. Their names follow its pattern.
const DENSE: Names = llama::names("GraniteForCausalLM", "GraniteForSequenceClassification");
const WITH_EXPERTS: Names = Names {
    experts: Some(ExpertNames {
        router: "block_sparse_moe.router",
        stored_router: "block_sparse_moe.router.layer",
        experts: "block_sparse_moe.experts",
        storage: ExpertStorage::Stacked(["block_sparse_moe.input_linear", "block_sparse_moe.output_linear"]),
    }),
    ..llama::names("GraniteMoeForCausalLM", "GraniteMoeForSequenceClassification")
};
const HYBRID: Names = Names {
    up: &["shared_mlp.input_linear"],
    down: "shared_mlp.output_linear",
    ..llama::names("GraniteMoeHybridForCausalLM", "GraniteMoeHybridForSequenceClassification")
};

#[derive(Deserialize)]
struct Options {
    embedding_multiplier: f32,
    residual_multiplier: f32,
    attention_multiplier: f32,
    logits_scaling: f32,
    num_local_experts: usize,
    num_experts_per_tok: usize,
    shared_intermediate_size: usize,
    position_embedding_type: Option<String>,
}

pub(super) fn describe(family: Family, json: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    let defaults = json!({
        "embedding_multiplier": 1, "residual_multiplier": 1, "attention_multiplier": 1, "logits_scaling": 1,
        "num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024,
    });
    let filled = with_aliases(llama::filled(&json, defaults), &[("layers_block_type", "layer_types")]);
    let shared = llama::Options::deserialize(&filled)?;
    let own = Options::deserialize(&filled)?;

    let has_positions =
        family != Family::GraniteHybrid || own.position_embedding_type.as_deref() == Some("rope");
    let head_size = shared.heads().size;
    let rotary = match has_positions {
        true => shared.rotary(&json, &Rotary::parameters_in(&json), 1e4)?,
        false => Rotary::still(head_size),
    };
    let attention = shared.rotated_by(rotary.scaling_scores(own.attention_multiplier)?);
    let dense = |intermediate| FeedForwardKind::Dense { intermediate };
    let (names, feed_forward, biases): (_, _, Biases) = match family {
        Family::Granite => (DENSE, dense(shared.intermediate_size), shared.biases()),
        Family::GraniteMoe => {
            let experts = ExpertsKind {
                count: own.num_local_experts,
                active: own.num_experts_per_tok,
                intermediate: shared.intermediate_size,
                normalises: true,
            };
            (WITH_EXPERTS, FeedForwardKind::Experts(experts), shared.attention_biases())
        }
        _ => {
            require_only_attention(&shared)?;
            allow_only(filled.as_object().expect("it is a config"), "num_local_experts", &[0.into()])?;
            (HYBRID, dense(own.shared_intermediate_size), shared.attention_biases())
        }
    };
    let mut layers = shared.dense_layers(|_| attention.clone())?;
    for layer in &mut layers {
        layer.feed_forward = feed_forward;
    }
    Ok(Architecture {
        biases,
        embedding: EmbeddingOptions { scale: own.embedding_multiplier, ..EmbeddingOptions::TOKENS_ONLY },
        residual_scale: own.residual_multiplier,
        logits: LogitOptions { scale: 1.0 / own.logits_scaling, cap: None },
        ..shared.architecture(family, names, layers, json)?
    })
}

/// Without a list, every layer is a Mamba layer.
fn require_only_attention(options: &llama::Options) -> Result<(), ConfigProblem> {
    let is_other = |kind: &&str| !["attention", "full_attention"].contains(kind);
    let other = match &options.layer_types {
        Some(types) => types.iter().map(String::as_str).find(is_other),
        None => Some("mamba"),
    };
    other.map_or(Ok(()), |kind| {
        Err(ConfigProblem::Unsupported { option: "layer_types", value: format!("{kind:?}") })
    })
}
