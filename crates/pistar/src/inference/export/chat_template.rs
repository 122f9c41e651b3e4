//! The chat template that a server needs to give the prompt that a model was trained on.

use anyhow::{Result, ensure};
use pistar_data::{ChatTemplate, Ending, Message, Tokenizer};
use pistar_train::config::DatasetSettings;
use serde_json::Value;

pub struct ServedTemplate {
    /// The model's own, after statements that supply the system prompt and the variables of its training.
    pub source: String,
    compiled: ChatTemplate,
}

impl ServedTemplate {
    pub fn of(tokenizer: &Tokenizer, reading: &DatasetSettings) -> Result<Option<Self>> {
        let mut source = String::new();
        for (name, value) in reading.chat_template_kwargs.iter().flatten() {
            source += &format!("{{% set {name} = {} %}}", literal(value));
        }
        if let Some(text) = &reading.system_prompt {
            let turn = format!("{{'role': 'system', 'content': {}}}", literal(&text.as_str().into()));
            source += &format!(
                "{{% if not messages or messages[0]['role'] != 'system' %}}{{% set messages = [{turn}] + messages %}}{{% endif %}}"
            );
        }
        let Some(own) = tokenizer.chat_template() else {
            ensure!(
                source.is_empty(),
                "the model has no chat template to take a [[system_prompt]] or [[chat_template_kwargs]]\n\
                 hint: give it one with [[chat_template]]"
            );
            return Ok(None);
        };
        if !source.is_empty() {
            // Otherwise the last statement would swallow a newline at the template's start.
            source += "{{ '' }}";
        }
        source += own;
        let compiled = ChatTemplate::new(&source, tokenizer.named_tokens())?;
        Ok(Some(Self { source, compiled }))
    }

    pub fn prompt(&self, messages: &[Message]) -> Result<String> {
        Ok(self.compiled.render(messages, Ending::GenerationPrompt)?)
    }
}

/// In Jinja's spelling.
fn literal(value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(literal)).join(", ")),
        Value::Object(members) => {
            let member = |(key, value): (&String, &Value)| {
                format!("{}: {}", Value::from(key.as_str()), literal(value))
            };
            format!("{{ {} }}", Vec::from_iter(members.iter().map(member)).join(", "))
        }
        plain => plain.to_string(),
    }
}
