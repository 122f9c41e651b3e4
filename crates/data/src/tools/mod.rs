//! Chats in which the model calls tools: reading its calls, and writing the replies as its template would.

mod parse;
mod probe;

use std::sync::Arc;

use pistar_methods::Token;
use serde_json::{Map, Value, json};

use self::parse::CallFormat;
pub use self::parse::{ParsedTurn, ToolCall};
use crate::template::PROBE;
use crate::{ChatExtras, Ending, Error, Message, Result, Row, RowProblem, Tokenizer};

/// A model's way of holding a chat over several turns.
pub struct TurnTemplate {
    tokenizer: Arc<Tokenizer>,
    /// The texts of the tokens with which the model ends a turn.
    end_texts: Vec<String>,
    /// Absent where the model is given no tools.
    format: Option<CallFormat>,
}

impl TurnTemplate {
    /// Refuses a template that can't write all that a chat with these tools needs.
    pub fn new(tokenizer: Arc<Tokenizer>, end_tokens: &[Token], tools: &[Value]) -> Result<Self> {
        let end_texts = end_tokens.iter().map(|&token| tokenizer.decode_all(&[token])).collect();
        let mut template = Self { tokenizer, end_texts, format: None };
        let extras = ChatExtras { tools: tools.into(), variables: None };
        let unfit = |problem| match problem {
            RowProblem::Template { cause } => Error::NoToolTemplate { cause },
            _ => Error::NoToolTemplate { cause: "the model has none".into() },
        };
        let reply = if tools.is_empty() {
            Message::user("Hello")
        } else {
            template.format =
                Some(template.tokenizer.template(&extras).and_then(CallFormat::of).map_err(unfit)?);
            Message::tool_result(1, "look_up", "Hello")
        };
        if !template.reply_text(&extras, &[reply]).map_err(unfit)?.1.contains("Hello") {
            return Err(Error::NoToolTemplate {
                cause: "it writes no reply after the end of the model's turn".into(),
            });
        }
        Ok(template)
    }

    /// The calls in the text of one of the model's turns. Their arguments get the types that the row's tools declare.
    pub fn parse(&self, row: &Row, text: &str) -> ParsedTurn {
        match &self.format {
            Some(format) if !row.tools().is_empty() => format.parse(text, row.tools()),
            _ => ParsedTurn::Answer,
        }
    }

    /// The tokens from the end token of the model's turn to the start of its next one.
    ///
    /// They are found on a made-up chat. The real one is never written again, so it doesn't matter that some templates
    /// rewrite earlier turns.
    pub fn reply_tokens(&self, row: &Row, replies: &[Message]) -> Result<Vec<Token>> {
        let encode = || {
            // With the end token before it, the text is split as it is in the middle of a chat.
            let (end, text) = self.reply_text(row.extras(), replies)?;
            let end_length = self.tokenizer.tokenize(end)?.ids.len();
            Ok(self.tokenizer.tokenize(&[end, &text].concat())?.ids.split_off(end_length))
        };
        encode().map_err(|problem| row.source().error(problem))
    }

    /// What the template ends the model's turn with, and what it writes after that.
    fn reply_text(&self, extras: &ChatExtras, replies: &[Message]) -> Result<(&str, String), RowProblem> {
        let template = self.tokenizer.template(extras)?;
        let turn = match replies.first().filter(|reply| reply.is_tool_result()) {
            Some(result) if template.dialect().writes_calls => {
                let name = result.extra.get("name").and_then(Value::as_str).unwrap_or_default().into();
                let call = ToolCall { name, arguments: Map::from_iter([("term".into(), json!(PROBE))]) };
                let mut turn = Message::with_calls("", &[call], 1);
                turn.extra["tool_calls"][0]["id"] = json!(result.extra.get("tool_call_id"));
                turn
            }
            _ => Message::assistant(PROBE),
        };
        let chat = [&[Message::user("Hello"), turn], replies].concat();
        // Some templates list the tools before the user's last turn, and the prompt has listed them already.
        let is_users = replies.first().is_some_and(Message::is_user);
        let extras =
            ChatExtras { tools: if is_users { Vec::new() } else { extras.tools.clone() }, ..extras.clone() };
        let text = template.render_with(&chat, &extras, Ending::GenerationPrompt)?;

        let unfit = |cause: &str| RowProblem::Template { cause: cause.into() };
        let (_, after) = text.split_once(PROBE).ok_or_else(|| unfit("it leaves out an earlier turn"))?;
        let ends = self.end_texts.iter().filter_map(|end| Some((after.find(end.as_str())?, end)));
        let (place, end) = ends.min().ok_or_else(|| unfit("it ends the model's turn with no end token"))?;
        Ok((end, after[place + end.len()..].into()))
    }
}

impl Message {
    /// The calls are numbered from `first` on.
    pub fn with_calls(content: &str, calls: &[ToolCall], first: usize) -> Self {
        let written =
            |(number, call)| json!({"id": Self::call_id(number), "type": "function", "function": call});
        Self::assistant(content).with("tool_calls", Value::from_iter((first..).zip(calls).map(written)))
    }

    /// The answer to the call with this number.
    pub fn tool_result(number: usize, name: &str, content: &str) -> Self {
        Self::new("tool", content).with("name", name).with("tool_call_id", Self::call_id(number))
    }
}
