//! From the text of a model's turn to the tools that it calls.

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::message::THINK_END;

/// Llama 3 may put this before a call, though its template doesn't.
const LLAMA_TAG: &str = "<|python_tag|>";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub name: String,
    pub arguments: Map<String, Value>,
}

#[derive(Debug, PartialEq)]
pub enum ParsedTurn {
    /// It calls no tool.
    Answer,
    /// With what is said before them.
    Calls { content: String, calls: Vec<ToolCall> },
    /// It starts a call that can't be read, for this reason.
    Malformed(String),
}

#[derive(Debug)]
pub(super) struct CallFormat {
    /// What the first call starts with. Where this is empty, a turn that calls a tool holds nothing else.
    pub opening: String,
    pub body: Body,
}

#[derive(Debug)]
pub(super) enum Body {
    /// An object with the name and the arguments, or a list of such, as in Qwen 2.5, Llama 3 and Granite.
    Json { name_key: String, arguments_key: String },
    /// The name, and then the arguments in some other way.
    Named { before_name: Regex, arguments: Arguments },
}

#[derive(Debug)]
pub(super) enum Arguments {
    /// As in Mistral's later models.
    Json,
    /// Each key and each value between tags, as in Qwen3.5.
    Tagged { before_key: Regex, before_value: Regex, after_value: Regex },
}

impl CallFormat {
    /// `tools` are JSON schemas.
    pub fn parse(&self, text: &str, tools: &[Value]) -> ParsedTurn {
        let Some(start) = self.start_of_calls(text) else { return ParsedTurn::Answer };
        let calls = match &self.body {
            Body::Json { name_key, arguments_key } => {
                self.json_calls(&text[start..], name_key, arguments_key)
            }
            Body::Named { before_name, arguments } => {
                named_calls(&text[start..], before_name, arguments, tools)
            }
        };
        match calls {
            Ok(calls) if calls.is_empty() => ParsedTurn::Malformed("it names no tool".into()),
            Ok(calls) => ParsedTurn::Calls { content: text[..start].trim_end().into(), calls },
            Err(cause) => ParsedTurn::Malformed(cause),
        }
    }

    /// A call that the model only thinks about is none.
    fn start_of_calls(&self, text: &str) -> Option<usize> {
        let spoken = match text.find(THINK_END) {
            Some(end) if self.opening != THINK_END => end + THINK_END.len(),
            _ => 0,
        };
        let rest = &text[spoken..];
        match &self.body {
            Body::Json { name_key, .. } if self.opening.is_empty() => {
                let opens_object =
                    rest.trim_start().trim_start_matches(LLAMA_TAG).trim_start().starts_with('{');
                (opens_object && rest.contains(&format!("\"{name_key}\""))).then_some(spoken)
            }
            _ => Some(spoken + rest.find(&self.opening)?),
        }
    }

    fn json_calls(
        &self,
        mut rest: &str,
        name_key: &str,
        arguments_key: &str,
    ) -> Result<Vec<ToolCall>, String> {
        let mut calls = Vec::new();
        while let Some((mut call, after)) = next_object(rest)? {
            let Some(Value::String(name)) = call.remove(name_key) else {
                return Err(format!("it has no \"{name_key}\""));
            };
            let arguments = match call.remove(arguments_key) {
                Some(Value::String(text)) => serde_json::from_str(&text).ok(),
                Some(Value::Object(arguments)) => Some(arguments),
                None if call.is_empty() => Some(Map::new()),
                _ => None,
            };
            calls.push(ToolCall {
                name,
                arguments: arguments.ok_or(format!("it has no object of \"{arguments_key}\""))?,
            });

            let is_list = after.trim_start().starts_with([',', ';', '{']);
            match after.find(&self.opening).filter(|_| !self.opening.is_empty()) {
                _ if is_list => rest = after,
                Some(next) => rest = &after[next..],
                None => break,
            }
        }
        Ok(calls)
    }
}

/// A JSON object, and the text after it.
type Found<'a> = (Map<String, Value>, &'a str);

fn next_object(text: &str) -> Result<Option<Found<'_>>, String> {
    let Some(start) = text.find('{') else { return Ok(None) };
    let mut objects = serde_json::Deserializer::from_str(&text[start..]).into_iter();
    let object = objects.next().transpose().map_err(|cause| format!("its JSON is not valid: {cause}"))?;
    Ok(object.map(|object| (object, &text[start + objects.byte_offset()..])))
}

fn named_calls(
    text: &str,
    before_name: &Regex,
    form: &Arguments,
    tools: &[Value],
) -> Result<Vec<ToolCall>, String> {
    let is_in_name = |letter: char| letter.is_alphanumeric() || "_.-".contains(letter);
    let call = |text: &str| {
        let text = text.trim_start();
        let (name, rest) = text.split_at(text.find(|letter| !is_in_name(letter)).unwrap_or(text.len()));
        let arguments = match form {
            Arguments::Json => next_object(rest)?.ok_or("it has no arguments")?.0,
            Arguments::Tagged { before_key, before_value, after_value } => {
                let mut arguments = Map::new();
                let mut rest = rest;
                while let Some(key_start) = before_key.find(rest) {
                    rest = &rest[key_start.end()..];
                    let key_end = before_value.find(rest).ok_or("an argument has no value")?;
                    let key = rest[..key_end.start()].trim();
                    rest = &rest[key_end.end()..];
                    let value_end =
                        after_value.find(rest).ok_or(format!("the value of {key} is not closed"))?;
                    arguments.insert(
                        key.into(),
                        typed(&rest[..value_end.start()], declared_type(tools, name, key)),
                    );
                    rest = &rest[value_end.start()..];
                }
                arguments
            }
        };
        Ok(ToolCall { name: name.into(), arguments })
    };
    before_name.split(text).skip(1).map(call).collect()
}

fn declared_type<'a>(tools: &'a [Value], name: &str, key: &str) -> Option<&'a str> {
    let mut functions = tools.iter().map(|tool| tool.get("function").unwrap_or(tool));
    functions.find(|function| function["name"] == name)?["parameters"]["properties"][key]["type"].as_str()
}

/// Templates write a value as JSON or as Python does, and a text with no quotes.
fn typed(text: &str, declared: Option<&str>) -> Value {
    match text.trim() {
        _ if declared == Some("string") => text.into(),
        "True" => true.into(),
        "False" => false.into(),
        "None" => Value::Null,
        json => serde_json::from_str(json).unwrap_or_else(|_| text.into()),
    }
}
