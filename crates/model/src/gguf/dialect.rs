//! llama.cpp's architectures, and what each of them can express.

use pistar_kernels::Nonlinearity;

use crate::describe::architecture::{Architecture, Biases};
use crate::describe::family::Family;

/// What llama.cpp lacks for a model, in words that follow "it has".
pub(super) type Refusal = String;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Gpt2,
    GptNeox,
    Llama,
    SmolLm3,
    Qwen2,
    Qwen3,
    Qwen3Moe,
    Qwen35,
    Gemma3,
    Gemma4,
    Granite,
    GraniteMoe,
    Phi3,
    Olmo2,
}

impl Dialect {
    pub fn of(architecture: &Architecture) -> Result<Self, Refusal> {
        let dialect = match architecture.family {
            Family::Gpt2 => Self::Gpt2,
            Family::GptNeox => Self::GptNeox,
            Family::Llama | Family::Mistral | Family::Ministral3 => Self::Llama,
            Family::SmolLm3 => Self::SmolLm3,
            Family::Qwen2 => Self::Qwen2,
            Family::Qwen3 => Self::Qwen3,
            Family::Qwen3Moe => Self::Qwen3Moe,
            Family::Qwen35 => Self::Qwen35,
            Family::Gemma3 => Self::Gemma3,
            Family::Gemma4 => Self::Gemma4,
            Family::Granite | Family::GraniteHybrid => Self::Granite,
            Family::GraniteMoe => Self::GraniteMoe,
            Family::Phi3 => Self::Phi3,
            Family::Olmo2 | Family::Olmo3 => Self::Olmo2,
            _ => return Err("no head that predicts text".into()),
        };
        require(dialect.has_nonlinearity(architecture.activation.function), "this activation function")?;
        require(dialect.has_biases(architecture.biases), "this `attention_bias` or `mlp_bias`")?;
        Ok(dialect)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gpt2 => "gpt2",
            Self::GptNeox => "gptneox",
            Self::Llama => "llama",
            Self::SmolLm3 => "smollm3",
            Self::Qwen2 => "qwen2",
            Self::Qwen3 => "qwen3",
            Self::Qwen3Moe => "qwen3moe",
            Self::Qwen35 => "qwen35",
            Self::Gemma3 => "gemma3",
            Self::Gemma4 => "gemma4",
            Self::Granite => "granite",
            Self::GraniteMoe => "granitemoe",
            Self::Phi3 => "phi3",
            Self::Olmo2 => "olmo2",
        }
    }

    /// transformers always pairs a dimension with the one half a head further on.
    pub fn rotates_neighbours(self) -> bool {
        matches!(self, Self::Llama | Self::SmolLm3 | Self::Granite | Self::GraniteMoe)
    }

    /// The tensors that hold a divisor for each rotary frequency. With one, any scaling can be expressed.
    pub fn frequency_divisors(self) -> &'static [&'static str] {
        match self {
            Self::Llama | Self::Granite | Self::GraniteMoe | Self::Gemma4 => &["rope_freqs.weight"],
            Self::Phi3 => &["rope_factors_short.weight", "rope_factors_long.weight"],
            _ => &[],
        }
    }

    pub fn has_windows(self) -> bool {
        matches!(self, Self::Gemma3 | Self::Gemma4 | Self::Olmo2)
    }

    pub fn can_tie_head(self) -> bool {
        !matches!(self, Self::GptNeox | Self::Olmo2)
    }

    fn has_nonlinearity(self, function: Nonlinearity) -> bool {
        match self {
            // llama.cpp has only the tanh form, which is within 5e-4 of the exact one.
            Self::Gpt2 | Self::GptNeox | Self::Gemma3 | Self::Gemma4 => {
                matches!(function, Nonlinearity::Gelu | Nonlinearity::GeluTanh)
            }
            _ => function == Nonlinearity::Silu,
        }
    }

    fn has_biases(self, biases: Biases) -> bool {
        match self {
            Self::Gpt2 | Self::GptNeox => biases == Biases::ALL,
            Self::Llama | Self::Granite | Self::GraniteMoe | Self::Qwen2 => true,
            _ => biases == Biases::NONE,
        }
    }
}

pub(super) fn require(is_expressed: bool, feature: &str) -> Result<(), Refusal> {
    if is_expressed { Ok(()) } else { Err(feature.into()) }
}
