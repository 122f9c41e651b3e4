//! Checkpoints that hold a text model beside parts for images or sound.

use serde_json::{Map, Value};

use crate::describe::architecture::{Architecture, TEXT_CONFIG};
use crate::describe::family::Family;
use crate::describe::names::{MULTIMODAL_BACKBONE, Names};
use crate::error::ConfigProblem;

pub(super) struct Multimodal {
    pub model_type: &'static str,
    /// Where the text model's config names no family.
    text: Family,
    language_model: &'static str,
    classifier: &'static str,
    is_usually_tied: bool,
}

pub(super) const MODELS: [Multimodal; 4] = [
    Multimodal {
        model_type: "gemma3",
        text: Family::Gemma3,
        language_model: "Gemma3ForConditionalGeneration",
        classifier: "Gemma3ForSequenceClassification",
        is_usually_tied: true,
    },
    Multimodal {
        model_type: "gemma4",
        text: Family::Gemma4,
        language_model: "Gemma4ForConditionalGeneration",
        classifier: "Gemma4ForSequenceClassification",
        is_usually_tied: true,
    },
    Multimodal {
        model_type: "mistral3",
        text: Family::Mistral,
        language_model: "Mistral3ForConditionalGeneration",
        classifier: "Mistral3ForSequenceClassification",
        is_usually_tied: true,
    },
    Multimodal {
        model_type: "qwen3_5",
        text: Family::Qwen35,
        language_model: "Qwen3_5ForConditionalGeneration",
        classifier: "Qwen3_5ForSequenceClassification",
        is_usually_tied: false,
    },
];

impl Multimodal {
    pub fn text_config(&self, json: &Map<String, Value>) -> Result<Map<String, Value>, ConfigProblem> {
        let lacking = || ConfigProblem::Impossible(format!("there is no `{TEXT_CONFIG}`"));
        let mut text = json.get(TEXT_CONFIG).and_then(Value::as_object).ok_or_else(lacking)?.clone();
        text.entry("model_type").or_insert(self.text.model_type().into());
        Ok(text)
    }

    /// The text model under the names that it has in the whole.
    pub fn around(&self, text: Architecture, json: Map<String, Value>) -> Architecture {
        let Self { language_model, classifier, .. } = *self;
        Architecture {
            names: Names { language_model, classifier, backbone: MULTIMODAL_BACKBONE, ..text.names },
            tied: json.get("tie_word_embeddings").and_then(Value::as_bool).unwrap_or(self.is_usually_tied),
            is_multimodal: true,
            json,
            ..text
        }
    }
}
