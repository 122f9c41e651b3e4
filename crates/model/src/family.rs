//! Model families. Each is a way to read config.json and a table of tensor names.

mod bert;
mod gemma3;
mod gpt2;
mod gpt_neox;
mod llama;

use std::fmt;

use pistar_kernels::{Heads, Nonlinearity};
use serde_json::{Map, Value};

use crate::Architecture;
use crate::error::ConfigProblem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Gpt2,
    GptNeox,
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
    Gemma3,
    Bert,
    DistilBert,
    Roberta,
}

/// What transformers calls a family's classes and modules.
pub(crate) struct Names {
    pub model_type: &'static str,
    pub language_model: &'static str,
    pub classifier: &'static str,
    pub language_head: &'static str,
    /// Comes before all of the following. Some checkpoints leave it out.
    pub backbone: &'static str,
    pub token_embedding: &'static str,
    pub position_embedding: &'static str,
    /// An encoder's comes before its layers.
    pub final_norm: &'static str,
    /// Comes, with a layer's number, before all of the following.
    pub layers: &'static str,
    pub attention_norm: &'static str,
    /// One module, or one each for queries, keys and values.
    pub qkv: &'static [&'static str],
    /// Of each query, and of each key.
    pub head_norms: Option<[&'static str; 2]>,
    pub attention_output: &'static str,
    pub feed_forward_norm: &'static str,
    /// One module, or the gate and then the other.
    pub up: &'static [&'static str],
    pub down: &'static str,
    /// Of attention's output, and of the feed-forward block's.
    pub output_norms: Option<[&'static str; 2]>,
    pub storage: Storage,
    pub usual_lora_targets: &'static [&'static str],
    pub encoder: Option<EncoderNames>,
}

/// How a checkpoint lays out the layers' matrices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Storage {
    /// As outputs × inputs.
    Plain,
    Transposed,
    /// Plain, but with each head's query, key and value together.
    QkvByHead,
}

pub(crate) struct EncoderNames {
    /// Within the backbone.
    pub token_types: &'static str,
    pub pooler: &'static str,
    pub after_pooler: fn(f32) -> f32,
    pub output: &'static str,
}

impl Family {
    const ALL: [Self; 10] = [
        Self::Gpt2,
        Self::GptNeox,
        Self::Llama,
        Self::Mistral,
        Self::Qwen2,
        Self::Qwen3,
        Self::Gemma3,
        Self::Bert,
        Self::DistilBert,
        Self::Roberta,
    ];

    pub(crate) fn names(self) -> &'static Names {
        match self {
            Self::Gpt2 => &gpt2::NAMES,
            Self::GptNeox => &gpt_neox::NAMES,
            Self::Llama => &llama::NAMES,
            Self::Mistral => &llama::MISTRAL,
            Self::Qwen2 => &llama::QWEN2,
            Self::Qwen3 => &llama::QWEN3,
            Self::Gemma3 => &gemma3::NAMES,
            Self::Bert => &bert::BERT,
            Self::DistilBert => &bert::DISTILBERT,
            Self::Roberta => &bert::ROBERTA,
        }
    }

    /// An encoder reads a whole text at once. It can classify, but not write or be trained.
    pub fn is_encoder(self) -> bool {
        self.names().encoder.is_some()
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
            Self::GptNeox => gpt_neox::describe(config),
            Self::Llama | Self::Mistral | Self::Qwen2 | Self::Qwen3 => llama::describe(family, config),
            Self::Gemma3 => gemma3::describe(config),
            Self::Bert | Self::DistilBert | Self::Roberta => bert::describe(family, config),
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

/// transformers may leave out an option that has its class's default. A null is not left out: it often means off.
fn with_defaults(config: &Map<String, Value>, mut defaults: Value) -> Value {
    config.iter().for_each(|(option, value)| defaults[option] = value.clone());
    defaults
}

fn equal_heads(hidden: usize, heads: usize) -> Result<Heads, ConfigProblem> {
    if heads == 0 || !hidden.is_multiple_of(heads) {
        return Err(ConfigProblem::Impossible(format!(
            "a width of {hidden} can't be split into {heads} heads"
        )));
    }
    Ok(Heads { query: heads, key_value: heads, size: hidden / heads })
}

fn nonlinearity(option: &'static str, name: &str) -> Result<Nonlinearity, ConfigProblem> {
    match name {
        "silu" | "swish" => Ok(Nonlinearity::Silu),
        "gelu" => Ok(Nonlinearity::Gelu),
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Ok(Nonlinearity::GeluTanh),
        _ => Err(ConfigProblem::Unsupported { option, value: format!("{name:?}") }),
    }
}
