//! From config.json to an `Architecture`. Each family's file has a way to read it and a table of tensor names.

mod bert;
mod deberta;
mod gemma3;
mod gemma4;
mod gpt2;
mod gpt_neox;
mod granite;
mod llama;
mod mistral;
mod modernbert;
mod multimodal;
mod olmo;
mod phi3;
mod qwen;
mod qwen3_5;
mod smollm3;

use serde_json::{Map, Value, json};

use super::architecture::Architecture;
use super::family::Family;
use super::options::allow_only;
use super::rotary::Rotary;
use crate::error::ConfigProblem;

impl Architecture {
    pub(crate) fn from_json(config: Value) -> Result<Self, ConfigProblem> {
        let config: Map<String, Value> = serde_json::from_value(config)?;
        allow_only_nf4(&config)?;
        allow_only(&config, "transformers_weights", &[])?;
        let model_type = model_type_of(&config)?;
        let mut architecture = match multimodal::MODELS.iter().find(|whole| whole.model_type == model_type) {
            Some(whole) => whole.around(describe(whole.text_config(&config)?)?, config),
            None => describe(config)?,
        };
        let rotaries = architecture.attention_kinds().filter_map(|kind| kind.rotary.as_ref());
        architecture.context = rotaries.filter_map(Rotary::longest).fold(architecture.context, usize::min);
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

fn describe(config: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
    let family = family_of(model_type_of(&config)?)?;
    if family != Family::Gemma4 {
        allow_only(&config, "per_layer_config", &[json!({})])?;
    }
    allow_only(&config, "is_causal", &[json!(!family.is_encoder())])?;
    match family {
        Family::Gpt2 => gpt2::describe(config),
        Family::GptNeox => gpt_neox::describe(config),
        Family::Llama => llama::describe(config),
        Family::Mistral => mistral::describe(config),
        Family::Ministral3 => mistral::describe_ministral(config),
        Family::SmolLm3 => smollm3::describe(config),
        Family::Qwen2 | Family::Qwen3 | Family::Qwen3Moe => qwen::describe(family, config),
        Family::Qwen35 => qwen3_5::describe(config),
        Family::Gemma3 => gemma3::describe(config),
        Family::Gemma4 => gemma4::describe(config),
        Family::Granite | Family::GraniteMoe | Family::GraniteHybrid => granite::describe(family, config),
        Family::Phi3 => phi3::describe(config),
        Family::Olmo2 | Family::Olmo3 => olmo::describe(family, config),
        Family::Bert | Family::DistilBert | Family::Roberta | Family::XlmRoberta => {
            bert::describe(family, config)
        }
        Family::ModernBert => modernbert::describe(config),
        Family::Deberta => deberta::describe(config),
    }
}

fn model_type_of(config: &Map<String, Value>) -> Result<&str, ConfigProblem> {
    let lacking = || ConfigProblem::Impossible("there is no `model_type`".into());
    config.get("model_type").and_then(Value::as_str).ok_or_else(lacking)
}

fn family_of(model_type: &str) -> Result<Family, ConfigProblem> {
    if let Some((family, _)) = Family::MODEL_TYPES.into_iter().find(|&(_, name)| name == model_type) {
        return Ok(family);
    }
    let mut supported = Family::MODEL_TYPES.map(|(_, name)| name).to_vec();
    supported.extend(multimodal::MODELS.map(|whole| whole.model_type));
    supported.sort_unstable();
    Err(ConfigProblem::UnknownArchitecture { model_type: model_type.into(), supported: supported.join(", ") })
}
