//! Model families. Each is a way to read config.json and a table of tensor names.

mod gpt2;
mod llama;

use std::fmt;

use pistar_kernels::Nonlinearity;
use serde_json::{Map, Value};

use crate::Architecture;
use crate::error::ConfigProblem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Gpt2,
    Llama,
}

/// What transformers calls a family's classes and modules.
pub(crate) struct Names {
    pub model_type: &'static str,
    pub language_model: &'static str,
    pub classifier: &'static str,
    /// Comes before all of the following. Some checkpoints leave it out.
    pub backbone: &'static str,
    pub token_embedding: &'static str,
    pub position_embedding: &'static str,
    pub final_norm: &'static str,
    /// Comes, with a layer's number, before all of the following.
    pub layers: &'static str,
    pub attention_norm: &'static str,
    /// One module, or one each for queries, keys and values.
    pub qkv: &'static [&'static str],
    pub attention_output: &'static str,
    pub feed_forward_norm: &'static str,
    /// One module, or the gate and then the other.
    pub up: &'static [&'static str],
    pub down: &'static str,
    /// Whether the layers' matrices are stored as inputs × outputs.
    pub transposed: bool,
    pub usual_lora_targets: &'static [&'static str],
}

impl Family {
    const ALL: [Self; 2] = [Self::Gpt2, Self::Llama];

    pub(crate) fn names(self) -> &'static Names {
        match self {
            Self::Gpt2 => &gpt2::NAMES,
            Self::Llama => &llama::NAMES,
        }
    }

    pub(crate) fn list() -> String {
        Self::ALL.map(|family| family.to_string()).join(", ")
    }

    pub(crate) fn describe(config: Map<String, Value>) -> Result<Architecture, ConfigProblem> {
        let model_type = config.get("model_type").and_then(Value::as_str);
        let model_type =
            model_type.ok_or_else(|| ConfigProblem::Impossible("there is no `model_type`".into()))?;
        let family = Self::ALL.into_iter().find(|family| family.names().model_type == model_type);
        let family = family.ok_or_else(|| ConfigProblem::UnknownArchitecture(model_type.into()))?;
        only(&config, "quantization_config", &[])?;
        match family {
            Self::Gpt2 => gpt2::describe(config),
            Self::Llama => llama::describe(config),
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.names().model_type)
    }
}

/// Refuses an option that would change the computation: one that is set, and to none of `harmless`.
pub(crate) fn only(
    config: &Map<String, Value>,
    option: &'static str,
    harmless: &[Value],
) -> Result<(), ConfigProblem> {
    match config.get(option) {
        Some(value) if !value.is_null() && !harmless.contains(value) => {
            Err(ConfigProblem::Unsupported { option, value: value.to_string() })
        }
        _ => Ok(()),
    }
}

fn nonlinearity(option: &'static str, name: &str) -> Result<Nonlinearity, ConfigProblem> {
    match name {
        "silu" | "swish" => Ok(Nonlinearity::Silu),
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Ok(Nonlinearity::GeluTanh),
        _ => Err(ConfigProblem::Unsupported { option, value: format!("{name:?}") }),
    }
}
