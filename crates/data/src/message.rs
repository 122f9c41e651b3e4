//! The two forms that a row's fields take: plain text and chat messages.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The keys under which a turn may hold its reasoning, in the order in which transformers looks for them.
pub(crate) const REASONING_KEYS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];
/// The tags that enclose reasoning in a turn's text.
pub(crate) const THINK_START: &str = "<think>";
pub(crate) const THINK_END: &str = "</think>";
/// Gemma's own format keeps the results of a turn's calls in that turn, under this key.
pub(crate) const EMBEDDED_RESULTS: &str = "tool_responses";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// In a row, this is `system`, `user`, `assistant` or `tool`.
    pub role: String,
    pub content: String,
    /// Anything else that a template may read, such as `reasoning_content`.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        Self { role: role.into(), content: content.into(), extra: Map::new() }
    }

    pub fn system(content: &str) -> Self {
        Self::new("system", content)
    }

    pub fn user(content: &str) -> Self {
        Self::new("user", content)
    }

    pub fn assistant(content: &str) -> Self {
        Self::new("assistant", content)
    }

    pub fn is_assistant(&self) -> bool {
        self.role == "assistant"
    }

    pub(crate) fn is_system(&self) -> bool {
        self.role == "system"
    }

    pub(crate) fn is_user(&self) -> bool {
        self.role == "user"
    }

    pub(crate) fn is_tool_result(&self) -> bool {
        self.role == "tool"
    }

    /// Whether a prompt that ends with this turn leaves it for the response to continue.
    pub(crate) fn can_be_continued(&self) -> bool {
        self.is_assistant() && !self.has_calls()
    }

    pub(crate) fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.extra.insert(key.into(), value.into());
        self
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.extra.get("tool_calls").and_then(Value::as_array).is_some_and(|calls| !calls.is_empty())
    }

    /// The `name` and `arguments` of each call. They stand under `function`, or in the call itself.
    pub(crate) fn functions_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let calls = self.extra.get_mut("tool_calls").and_then(Value::as_array_mut);
        calls.into_iter().flatten().map(function_mut)
    }

    /// The reasoning that the turn holds beside its text.
    pub(crate) fn reasoning(&self) -> Option<&str> {
        let texts = REASONING_KEYS.iter().filter_map(|&key| self.extra.get(key)?.as_str());
        texts.into_iter().find(|text| !text.trim().is_empty())
    }

    /// Templates differ in the key that they read, so it goes under all of them.
    pub(crate) fn set_reasoning(&mut self, reasoning: &str) {
        for key in REASONING_KEYS {
            self.extra.insert(key.into(), reasoning.into());
        }
    }

    /// Mistral's template insists on nine letters and digits.
    pub(crate) fn call_id(number: usize) -> String {
        format!("call{:05}", number % 100_000)
    }
}

/// The part of a tool's call or definition that holds its name.
pub(crate) fn function_mut(tool: &mut Value) -> &mut Value {
    if tool.get("function").is_some() { &mut tool["function"] } else { tool }
}

/// Serialises as it is written in a row, and displays as text for people.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Content {
    Text(String),
    Chat(Vec<Message>),
}

impl Content {
    pub(crate) fn is_blank(&self) -> bool {
        match self {
            Self::Text(text) => text.trim().is_empty(),
            Self::Chat(messages) => messages.iter().all(|message| message.content.trim().is_empty()),
        }
    }

    pub(crate) fn is_chat(&self) -> bool {
        matches!(self, Self::Chat(_))
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.pad(text),
            Self::Chat(messages) => {
                let turns: Vec<_> =
                    messages.iter().map(|turn| format!("{}: {}", turn.role, turn.content)).collect();
                f.pad(&turns.join("\n"))
            }
        }
    }
}
