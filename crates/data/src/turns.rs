//! Reading chat messages as other tools write them: their keys, their names for roles, and their tool calls.

use serde_json::{Value, json};

use crate::json::{Object, take, take_nested, without_nulls, wrong_type};
use crate::marks;
use crate::message::THINK_END;
use crate::{Content, Message, RowProblem};

#[derive(Clone, Copy, PartialEq)]
enum Role {
    System,
    User,
    Assistant,
    Tool,
    /// An assistant's turn whose text is a call in JSON.
    Call,
    /// A tool's result that doesn't say which call it answers.
    Observation,
}

impl Role {
    fn named(name: &str) -> Option<Self> {
        Some(match name.trim().to_lowercase().as_str() {
            "system" | "developer" => Self::System,
            "user" | "human" | "prompter" => Self::User,
            "assistant" | "gpt" | "chatgpt" | "model" | "ai" | "bot" | "chatbot" | "bard" | "bing" => {
                Self::Assistant
            }
            "tool" | "ipython" | "environment" => Self::Tool,
            "function_call" | "tool_call" => Self::Call,
            "observation" | "function" | "function_response" | "tool_response" | "tool_result" => {
                Self::Observation
            }
            _ => return None,
        })
    }

    fn standard_name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant | Self::Call => "assistant",
            Self::Tool | Self::Observation => "tool",
        }
    }
}

/// Reads the value of the column `key`.
pub(crate) fn parse_content(key: &str, value: Value) -> Result<Content, RowProblem> {
    let mut parser = Parser::default();
    match value {
        Value::String(text) => return Ok(Content::Text(text)),
        Value::Array(messages) => {
            for (index, message) in messages.into_iter().enumerate() {
                parser.read(&format!("{key}[{index}]"), message)?;
            }
        }
        one @ Value::Object(_) => parser.read(key, one)?,
        other => return Err(wrong_type(key, Some(&other), "a string, or a list of chat messages")),
    }
    Ok(Content::Chat(parser.messages))
}

#[derive(Default)]
struct Parser {
    messages: Vec<Message>,
    /// How many calls have been given an id.
    numbered_calls: usize,
}

impl Parser {
    /// `name` is how an error refers to the message.
    fn read(&mut self, name: &str, value: Value) -> Result<(), RowProblem> {
        let Value::Object(mut fields) = value else {
            return Err(wrong_type(name, Some(&value), "an object with `role` and `content`"));
        };
        let role = take_role(name, &mut fields)?;
        let content = take_either(&mut fields, "content", "value")?;
        let mut calls = self.take_calls(name, &mut fields)?;
        fields.retain(|_, value| !value.is_null());
        for value in fields.values_mut() {
            *value = without_nulls(value.take());
        }

        let mut message = Message { extra: fields, ..Message::new(role.standard_name(), "") };
        let content_key = format!("{name}.content");
        match content {
            Some(Value::String(text)) => message.content = text,
            Some(Value::Array(parts)) => read_parts(&content_key, &parts, &mut message)?,
            None if !calls.is_empty() => {}
            other => return Err(wrong_type(&content_key, other.as_ref(), "the message's text, as a string")),
        }
        if role == Role::Call {
            let functions = take_written_calls(&content_key, &mut message.content)?;
            calls.extend(functions.into_iter().map(|function| self.numbered(function)));
        }
        if role == Role::Observation {
            message.extra.entry("tool_call_id").or_insert(Message::call_id(self.numbered_calls).into());
        }
        if !calls.is_empty() {
            message = message.with("tool_calls", calls);
        }
        for function in message.functions_mut() {
            parse_arguments(function);
        }
        self.messages.push(message);
        Ok(())
    }

    /// Reads `tool_calls`, and the single `function_call` of OpenAI's older format.
    fn take_calls(&mut self, name: &str, fields: &mut Object) -> Result<Vec<Value>, RowProblem> {
        let mut calls = match take_nested(fields, "tool_calls")? {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::Array(calls)) if calls.iter().all(Value::is_object) => calls,
            Some(call @ Value::Object(_)) => vec![call],
            other => {
                return Err(wrong_type(&format!("{name}.tool_calls"), other.as_ref(), "a list of calls"));
            }
        };
        match take_nested(fields, "function_call")? {
            None | Some(Value::Null) => {}
            Some(function @ Value::Object(_)) => calls.push(self.numbered(function)),
            other => {
                let expected = "an object with `name` and `arguments`";
                return Err(wrong_type(&format!("{name}.function_call"), other.as_ref(), expected));
            }
        }
        Ok(calls)
    }

    fn numbered(&mut self, function: Value) -> Value {
        self.numbered_calls += 1;
        json!({"id": Message::call_id(self.numbered_calls), "type": "function", "function": function})
    }
}

fn take_either(
    fields: &mut Object,
    key: &'static str,
    other: &'static str,
) -> Result<Option<Value>, RowProblem> {
    match take(fields, key)? {
        None => take(fields, other),
        value => Ok(value),
    }
}

fn take_role(name: &str, fields: &mut Object) -> Result<Role, RowProblem> {
    let key = format!("{name}.role");
    match take_either(fields, "role", "from")? {
        Some(Value::String(role)) => Role::named(&role).ok_or(RowProblem::UnknownRole { key, role }),
        other => Err(wrong_type(&key, other.as_ref(), "\"system\", \"user\" or \"assistant\"")),
    }
}

/// Joins content that is given as a list of parts. Parts that hold reasoning become the turn's reasoning.
fn read_parts(key: &str, parts: &[Value], message: &mut Message) -> Result<(), RowProblem> {
    let mut reasoning = String::new();
    for part in parts {
        let text = part.as_str().or(part["text"].as_str()).or(part["thinking"].as_str());
        let Some(text) = text else {
            return Err(wrong_type(key, Some(&json!([])), "text alone; pistar reads no images"));
        };
        if part.as_object().is_some_and(marks::excludes) {
            return Err(RowProblem::PartialMark { key: key.into() });
        }
        match part["type"].as_str() {
            Some("thinking" | "reasoning") => reasoning.push_str(text),
            _ => message.content.push_str(text),
        }
    }
    if !reasoning.is_empty() {
        message.extra.insert("reasoning_content".into(), reasoning.into());
    }
    Ok(())
}

/// Takes the JSON of one or more calls out of `text`. Reasoning that stands before it is left.
fn take_written_calls(key: &str, text: &mut String) -> Result<Vec<Value>, RowProblem> {
    let is_bare = text.trim_start().starts_with(['{', '[']);
    let reasoning_end = text.find(THINK_END).filter(|_| !is_bare).map_or(0, |at| at + THINK_END.len());
    match serde_json::from_str(&text.split_off(reasoning_end)) {
        Ok(Value::Array(several)) if several.iter().all(Value::is_object) => Ok(several),
        Ok(one @ Value::Object(_)) => Ok(vec![one]),
        _ => Err(wrong_type(
            key,
            Some(&json!("")),
            "a function call as JSON text, with `name` and `arguments`",
        )),
    }
}

/// OpenAI's format has a call's arguments as JSON text, which most templates would encode a second time.
fn parse_arguments(function: &mut Value) {
    let Some(text) = function["arguments"].as_str() else { return };
    let text = if text.trim().is_empty() { "{}" } else { text };
    if let Ok(arguments @ Value::Object(_)) = serde_json::from_str(text) {
        function["arguments"] = arguments;
    }
}
