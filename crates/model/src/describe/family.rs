//! The model families that pistar runs.

use std::fmt;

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

impl Family {
    /// Each family, with its `model_type` in config.json.
    pub(super) const MODEL_TYPES: [(Self, &str); 10] = [
        (Self::Gpt2, "gpt2"),
        (Self::GptNeox, "gpt_neox"),
        (Self::Llama, "llama"),
        (Self::Mistral, "mistral"),
        (Self::Qwen2, "qwen2"),
        (Self::Qwen3, "qwen3"),
        (Self::Gemma3, "gemma3_text"),
        (Self::Bert, "bert"),
        (Self::DistilBert, "distilbert"),
        (Self::Roberta, "roberta"),
    ];

    /// An encoder reads a whole text at once. It can classify, but not write or be trained.
    pub fn is_encoder(self) -> bool {
        matches!(self, Self::Bert | Self::DistilBert | Self::Roberta)
    }
}

impl fmt::Display for Family {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let listed = Self::MODEL_TYPES.iter().find(|(family, _)| family == self);
        let (_, model_type) = listed.expect("every family is listed");
        formatter.write_str(model_type)
    }
}
