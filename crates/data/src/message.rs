//! The two forms that a row's fields take: plain text and chat messages.

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value, json};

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

    pub(crate) fn calling(calls: Vec<Value>) -> Self {
        Self { extra: Map::from_iter([("tool_calls".into(), calls.into())]), ..Self::assistant("") }
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.extra.get("tool_calls").and_then(Value::as_array).is_some_and(|calls| !calls.is_empty())
    }

    /// Mistral's template insists on nine letters and digits.
    pub(crate) fn call_id(number: usize) -> String {
        format!("call{:05}", number % 100_000)
    }

    /// `name` is how an error refers to the message. ShareGPT's keys and roles are read too, and `calls` counts
    /// its function calls so far.
    fn parse(name: &str, value: Value, calls: &mut usize) -> Result<Self, RowProblem> {
        let Value::Object(mut extra) = value else {
            return Err(wrong_type(name, Some(&value), "an object with `role` and `content`"));
        };
        let mut either = |key, other| {
            take(&mut extra, key)?.map_or_else(|| take(&mut extra, other), |value| Ok(Some(value)))
        };
        let (role, content) = (either("role", "from")?, either("content", "value")?);
        let Some(Value::String(role)) = role else {
            return Err(wrong_type(
                &format!("{name}.role"),
                role.as_ref(),
                "\"system\", \"user\" or \"assistant\"",
            ));
        };
        extra.retain(|_, value| !value.is_null());
        extra.values_mut().for_each(|value| *value = without_nulls(value.take()));
        let mut message = Self { role: role.trim().to_lowercase(), content: String::new(), extra };
        let wrong = |found: Option<&Value>, expected| wrong_type(&format!("{name}.content"), found, expected);
        message.content = match content {
            Some(Value::String(text)) => text,
            None if message.has_calls() => String::new(),
            Some(Value::Array(parts)) => text_of(&parts)
                .ok_or_else(|| wrong(Some(&json!([])), "text alone; pistar reads no images"))?,
            other => return Err(wrong(other.as_ref(), "the message's text, as a string")),
        };

        match message.role.as_str() {
            "human" => message.role = "user".into(),
            "gpt" | "chatgpt" | "bard" | "bing" => message.role = "assistant".into(),
            "observation" => {
                message.role = "tool".into();
                message.extra.insert("tool_call_id".into(), Self::call_id(*calls).into());
            }
            "function_call" => {
                let functions = match serde_json::from_str(&message.content) {
                    Ok(Value::Array(several)) if several.iter().all(Value::is_object) => several,
                    Ok(one @ Value::Object(_)) => vec![one],
                    _ => {
                        return Err(wrong(
                            Some(&json!("")),
                            "a function call as JSON text, with `name` and `arguments`",
                        ));
                    }
                };
                let call = |function| {
                    *calls += 1;
                    json!({"id": Self::call_id(*calls), "type": "function", "function": function})
                };
                message = Self::calling(functions.into_iter().map(call).collect());
            }
            _ => {}
        }
        Ok(message)
    }
}

/// Of content in parts, if they are all text.
fn text_of(parts: &[Value]) -> Option<String> {
    parts.iter().map(|part| part.as_str().or_else(|| part.get("text")?.as_str())).collect()
}

/// Parquet gives every object all the keys that any has, with nulls for those that it lacked.
pub(crate) fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            let present = fields.into_iter().filter(|(_, value)| !value.is_null());
            Value::Object(present.map(|(key, value)| (key, without_nulls(value))).collect())
        }
        other => other,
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
                let mut calls = 0;
                let parse =
                    |(index, message)| Message::parse(&format!("{key}[{index}]"), message, &mut calls);
                messages.into_iter().enumerate().map(parse).collect::<Result<_, _>>().map(Self::Chat)
            }
            one @ Value::Object(_) => Ok(Self::Chat(vec![Message::parse(key, one, &mut 0)?])),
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
    if found.len() > 1 { Err(RowProblem::RepeatedKey { key: key.into() }) } else { Ok(found.pop()) }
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
