//! The form in which a template writes tool calls, found by having it write some.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use super::parse::{Arguments, Body, CallFormat, ParsedTurn, ToolCall};
use crate::template::PROBE;
use crate::{ChatExtras, ChatTemplate, Ending, Message, RowProblem};

const NAMES: [&str; 2] = ["probe_one", "probe_two"];
const KEYS: [&str; 2] = ["first_key", "second_key"];
const VALUES: [&str; 2] = ["2718281828", "1618033988"];

/// Some templates write no calls, and ask the model for JSON after such a tag.
static REQUESTED_TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"<\|?tool_call\|?>").expect("it is valid"));

impl CallFormat {
    pub fn of(template: &ChatTemplate) -> Result<Self, RowProblem> {
        let unfit = |cause: &str| RowProblem::Template { cause: cause.into() };
        let extras = ChatExtras { tools: NAMES.map(definition).into(), variables: None };
        let render =
            |turn: Message| template.render_with(&[Message::user("Hello"), turn], &extras, Ending::Closed);
        let dialect = template.dialect();
        if !dialect.writes_definitions {
            return Err(unfit("it doesn't tell the model of its tools"));
        }
        if dialect.result_role.is_none() {
            return Err(unfit("it writes no tool's result"));
        }
        let answered = render(Message::assistant(PROBE))?;
        if !dialect.writes_calls {
            let tag = REQUESTED_TAG.find(&answered).ok_or_else(|| unfit("it writes no tool calls"))?;
            let body = Body::Json { name_key: "name".into(), arguments_key: "arguments".into() };
            return Ok(Self { opening: tag.as_str().into(), body });
        }

        let calls = NAMES.map(|name| ToolCall {
            name: name.into(),
            arguments: KEYS.into_iter().zip(VALUES).map(|(key, value)| (key.into(), value.into())).collect(),
        });
        // Some templates allow one call in a turn.
        let (text, calls) = match render(Message::with_calls("", &calls, 1)) {
            Ok(text) if text.matches(VALUES[0]).count() == 2 => (text, &calls[..]),
            _ => (render(Message::with_calls("", &calls[..1], 1))?, &calls[..1]),
        };
        let turn = &text[shared_start(&text, &answered).len()..];
        let reads_back = |format: &Self| match format.parse(turn, &extras.tools) {
            ParsedTurn::Calls { calls: parsed, .. } => parsed == calls,
            _ => false,
        };
        let format = Self::of_json(turn).or_else(|| Self::of_named(turn));
        format
            .filter(reads_back)
            .ok_or_else(|| unfit("it writes tool calls in a form that pistar can't read"))
    }

    fn of_json(turn: &str) -> Option<Self> {
        let (start, call) =
            turn[..turn.find(NAMES[0])?].match_indices('{').rev().find_map(|(start, _)| {
                let call = serde_json::Deserializer::from_str(&turn[start..])
                    .into_iter::<Map<String, Value>>()
                    .next()?;
                Some((start, call.ok()?))
            })?;
        let key_of = |is_it: fn(&Value) -> bool| Some(call.iter().find(|(_, value)| is_it(value))?.0.clone());
        let body = Body::Json {
            name_key: key_of(|value| value == NAMES[0])?,
            arguments_key: key_of(|value| value.to_string().contains(VALUES[0]))?,
        };
        Some(Self { opening: first_word(turn[..start].trim_end().trim_end_matches('[')), body })
    }

    fn of_named(turn: &str) -> Option<Self> {
        let (opening, rest) = turn.split_once(NAMES[0])?;
        let (after_name, rest) = rest.split_once(KEYS[0])?;
        let (before_value, rest) = rest.split_once(VALUES[0])?;
        let (between_arguments, rest) = rest.split_once(KEYS[1])?;
        let (_, closing) = rest.split_once(VALUES[1])?;
        let arguments = if after_name.trim_end().ends_with("{\"") {
            Arguments::Json
        } else {
            Arguments::Tagged {
                before_key: delimiter(shared_end(after_name, between_arguments))?,
                before_value: delimiter(before_value)?,
                after_value: delimiter(shared_start(between_arguments, closing))?,
            }
        };
        let before_name =
            closing.split_once(NAMES[1]).map_or(opening, |(between, _)| shared_end(opening, between));
        let body = Body::Named { before_name: delimiter(before_name.trim())?, arguments };
        Some(Self { opening: first_word(opening), body })
    }
}

fn definition(name: &str) -> Value {
    let properties =
        Map::from_iter(KEYS.map(|key| (key.into(), json!({"type": "string", "description": "A term."}))));
    let parameters = json!({"type": "object", "properties": properties, "required": KEYS});
    json!({"type": "function", "function": {"name": name, "description": "Looks it up.", "parameters": parameters}})
}

/// Matches a template's text whether or not the model has kept to its spacing. At either end it takes no more space
/// than the template writes, since the rest belongs to a value.
fn delimiter(text: &str) -> Option<Regex> {
    let words = Vec::from_iter(text.split_whitespace().map(regex::escape));
    let before = regex::escape(&text[..text.len() - text.trim_start().len()]);
    let after = regex::escape(&text[text.trim_end().len()..]);
    let pattern = format!("(?:{before})?{}(?:{after})?", words.join(r"\s*"));
    Regex::new(&pattern).ok().filter(|_| !words.is_empty())
}

fn first_word(text: &str) -> String {
    text.split_whitespace().next().unwrap_or_default().into()
}

fn shared_start<'a>(a: &'a str, b: &str) -> &'a str {
    let shared = a.chars().zip(b.chars()).take_while(|(a, b)| a == b);
    &a[..shared.map(|(same, _)| same.len_utf8()).sum()]
}

fn shared_end<'a>(a: &'a str, b: &str) -> &'a str {
    let shared = a.chars().rev().zip(b.chars().rev()).take_while(|(a, b)| a == b);
    &a[a.len() - shared.map(|(same, _)| same.len_utf8()).sum::<usize>()..]
}
