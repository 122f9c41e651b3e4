//! The model families that pistar runs.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Gpt2,
    GptNeox,
    Llama,
    Mistral,
    Ministral3,
    SmolLm3,
    Qwen2,
    Qwen3,
    Qwen3Moe,
    Qwen35,
    Gemma3,
    Gemma4,
    Granite,
    GraniteMoe,
    GraniteHybrid,
    Phi3,
    Olmo2,
    Olmo3,
    Bert,
    DistilBert,
    Roberta,
    XlmRoberta,
    ModernBert,
    Deberta,
}

impl Family {
    /// Each family, with its `model_type` in config.json.
    pub(super) const MODEL_TYPES: [(Self, &str); 24] = [
        (Self::Gpt2, "gpt2"),
        (Self::GptNeox, "gpt_neox"),
        (Self::Llama, "llama"),
        (Self::Mistral, "mistral"),
        (Self::Ministral3, "ministral3"),
        (Self::SmolLm3, "smollm3"),
        (Self::Qwen2, "qwen2"),
        (Self::Qwen3, "qwen3"),
        (Self::Qwen3Moe, "qwen3_moe"),
        (Self::Qwen35, "qwen3_5_text"),
        (Self::Gemma3, "gemma3_text"),
        (Self::Gemma4, "gemma4_text"),
        (Self::Granite, "granite"),
        (Self::GraniteMoe, "granitemoe"),
        (Self::GraniteHybrid, "granitemoehybrid"),
        (Self::Phi3, "phi3"),
        (Self::Olmo2, "olmo2"),
        (Self::Olmo3, "olmo3"),
        (Self::Bert, "bert"),
        (Self::DistilBert, "distilbert"),
        (Self::Roberta, "roberta"),
        (Self::XlmRoberta, "xlm-roberta"),
        (Self::ModernBert, "modernbert"),
        (Self::Deberta, "deberta-v2"),
    ];

    /// An encoder reads a whole text at once. It can classify, but not write or be trained.
    pub fn is_encoder(self) -> bool {
        matches!(
            self,
            Self::Bert
                | Self::DistilBert
                | Self::Roberta
                | Self::XlmRoberta
                | Self::ModernBert
                | Self::Deberta
        )
    }

    pub(crate) fn model_type(self) -> &'static str {
        let listed = Self::MODEL_TYPES.iter().find(|(family, _)| *family == self);
        listed.expect("every family is listed").1
    }
}

impl fmt::Display for Family {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.model_type())
    }
}
