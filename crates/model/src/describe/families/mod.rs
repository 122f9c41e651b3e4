//! From config.json to an `Architecture`. Each family's file has a way to read it and a table of tensor names.

mod bert;
mod gemma3;
mod gpt2;
mod gpt_neox;
mod llama;

use serde_json::{Map, Value, json};

use super::architecture::Architecture;
use super::family::Family;
use super::options::allow_only;
use crate::error::ConfigProblem;

impl Architecture {
    pub(crate) fn from_json(config: Value) -> Result<Self, ConfigProblem> {
        let config: Map<String, Value> = serde_json::from_value(config)?;
        let family = family_of(&config)?;
        allow_only_nf4(&config)?;
        allow_only(&config, "per_layer_config", &[json!({})])?;
        allow_only(&config, "is_causal", &[json!(!family.is_encoder())])?;
        allow_only(&config, "transformers_weights", &[])?;
        let architecture = match family {
            Family::Gpt2 => gpt2::describe(config),
            Family::GptNeox => gpt_neox::describe(config),
            Family::Llama => llama::describe(family, &llama::NAMES, config),
            Family::Mistral => llama::describe(family, &llama::MISTRAL, config),
            Family::Qwen2 => llama::describe(family, &llama::QWEN2, config),
            Family::Qwen3 => llama::describe(family, &llama::QWEN3, config),
            Family::Gemma3 => gemma3::describe(config),
            Family::Bert => bert::describe(family, &bert::BERT, config),
            Family::DistilBert => bert::describe(family, &bert::DISTILBERT, config),
            Family::Roberta => bert::describe(family, &bert::ROBERTA, config),
        }?;
        architecture.check()?;
        Ok(architecture)
    }

    /// A Llama with heads of 16 dimensions, or one head if `hidden` is no multiple of that.
    ///
    /// # Panics
    /// If a size is zero, or `hidden` is odd.
    pub fn small_llama(vocabulary: usize, hidden: usize, layers: usize, context: usize) -> Self {
        let config = json!({
            "model_type": "llama",
            "vocab_size": vocabulary,
            "hidden_size": hidden,
            "intermediate_size": 2 * hidden,
            "num_hidden_layers": layers,
            "num_attention_heads": if hidden.is_multiple_of(16) { hidden / 16 } else { 1 },
            "max_position_embeddings": context,
            "bos_token_id": null,
        });
        Self::from_json(config).expect("the sizes are sound")
    }
}

/// The weights' files say which tensors are quantised, and how.
fn allow_only_nf4(config: &Map<String, Value>) -> Result<(), ConfigProblem> {
    let Some(options) = config.get("quantization_config").filter(|options| !options.is_null()) else {
        return Ok(());
    };
    if options["load_in_4bit"] == true && options["bnb_4bit_quant_type"] == "nf4" {
        return Ok(());
    }
    let format = match options["quant_method"].as_str() {
        _ if options["load_in_8bit"] == true => "8 bits",
        _ if options["load_in_4bit"] == true => "FP4",
        method => method.unwrap_or("another format"),
    };
    Err(ConfigProblem::Quantised { format: format.into() })
}

fn family_of(config: &Map<String, Value>) -> Result<Family, ConfigProblem> {
    let Some(model_type) = config.get("model_type").and_then(Value::as_str) else {
        return Err(ConfigProblem::Impossible("there is no `model_type`".into()));
    };
    match Family::MODEL_TYPES.into_iter().find(|&(_, name)| name == model_type) {
        Some((family, _)) => Ok(family),
        None => Err(ConfigProblem::UnknownArchitecture {
            model_type: model_type.into(),
            supported: Family::MODEL_TYPES.map(|(_, name)| name).join(", "),
        }),
    }
}
