//! The two forms that a row's fields take: plain text and chat messages.

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::RowProblem;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Message {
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

    /// `name` is how an error refers to the message.
    fn parse(name: &str, value: Value) -> Result<Self, RowProblem> {
        let Value::Object(mut extra) = value else {
            return Err(wrong_type(name, Some(&value), "an object with `role` and `content`"));
        };
        let mut string = |key, expected| match take(&mut extra, key)? {
            Some(Value::String(text)) => Ok(text),
            other => Err(wrong_type(&format!("{name}.{key}"), other.as_ref(), expected)),
        };
        let role = string("role", "\"system\", \"user\" or \"assistant\"")?.trim().to_lowercase();
        let content = string("content", "the message's text, as a string")?;
        Ok(Self { role, content, extra })
    }
}

/// Serialises as it is written in a row, and displays as text for people.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Content {
    Text(String),
    Chat(Vec<Message>),
}

impl Content {
    pub(crate) fn parse(key: &str, value: Value) -> Result<Self, RowProblem> {
        match value {
            Value::String(text) => Ok(Self::Text(text)),
            Value::Array(messages) => {
                let parse = |(index, message)| Message::parse(&format!("{key}[{index}]"), message);
                messages.into_iter().enumerate().map(parse).collect::<Result<_, _>>().map(Self::Chat)
            }
            other => Err(wrong_type(key, Some(&other), "a string, or a list of chat messages")),
        }
    }

    pub(crate) fn is_blank(&self) -> bool {
        match self {
            Self::Text(text) => text.trim().is_empty(),
            Self::Chat(messages) => messages.iter().all(|message| message.content.trim().is_empty()),
        }
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.pad(text),
            Self::Chat(messages) => {
                let turns: Vec<_> = messages.iter().map(|m| format!("{}: {}", m.role, m.content)).collect();
                f.pad(&turns.join("\n"))
            }
        }
    }
}

/// Removes `key`, in any letter case. Null counts as absent: tables exported to JSON fill gaps with it.
pub(crate) fn take(object: &mut Map<String, Value>, key: &'static str) -> Result<Option<Value>, RowProblem> {
    let mut found = Vec::new();
    object.retain(|name, value| {
        let matches = name.trim().eq_ignore_ascii_case(key);
        if matches && !value.is_null() {
            found.push(value.take());
        }
        !matches
    });
    if found.len() > 1 { Err(RowProblem::RepeatedKey { key }) } else { Ok(found.pop()) }
}

pub(crate) fn wrong_type(key: &str, found: Option<&Value>, expected: &'static str) -> RowProblem {
    RowProblem::WrongType { key: key.into(), found: found.map_or("missing", kind), expected }
}

pub(crate) fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}
