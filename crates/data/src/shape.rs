//! The layouts that other tools give a row, all brought to TRL's fields.

use pistar_methods::Preference;
use serde_json::{Map, Value, json};

use crate::exchange::common_prefix;
use crate::message::{take, without_nulls, wrong_type};
use crate::transcript::{ASSISTANT, parse_transcript, write_transcript};
use crate::{ChatExtras, Content, Message, RowProblem};

/// The columns that hold text or chat messages, and those that are always lists.
pub(crate) const TEXT_COLUMNS: [&str; 6] =
    ["prompt", "completion", "text", "chosen", "rejected", "instruction"];
pub(crate) const CHAT_COLUMNS: [&str; 4] = ["messages", "conversations", "history", "tools"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Fields {
    pub prompt: Option<Content>,
    pub completion: Option<Content>,
    pub messages: Option<Content>,
    pub text: Option<Content>,
    pub comparison: Option<Comparison>,
    pub extras: ChatExtras,
    /// Whether the chats were made here from text, and so can become text again.
    pub was_text: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Comparison {
    pub chosen: Content,
    pub rejected: Content,
    pub preference: Preference,
}

impl Fields {
    pub fn take_from(object: &mut Map<String, Value>) -> Result<Self, RowProblem> {
        let mut content = |key| take(object, key)?.map(|value| Content::parse(key, value)).transpose();
        let (prompt, completion) = (content("prompt")?, content("completion")?);
        let (messages, text) = (content("messages")?, content("text")?);
        let conversation = if messages.is_none() { content("conversations")? } else { None };
        let comparison = match (content("chosen")?, content("rejected")?) {
            (Some(chosen), Some(rejected)) => {
                Some(Comparison { chosen, rejected, preference: take_preference(object)? })
            }
            (Some(_), None) => return Err(RowProblem::MissingKey { has: "chosen", lacks: "rejected" }),
            (None, Some(_)) => return Err(RowProblem::MissingKey { has: "rejected", lacks: "chosen" }),
            (None, None) => None,
        };
        let mut fields = Self {
            prompt,
            completion,
            messages,
            text,
            comparison,
            extras: take_extras(object)?,
            was_text: false,
        };

        if let Some(conversation) = conversation {
            fields.read_sharegpt(conversation, object)?;
        } else if fields.prompt.is_none() && fields.messages.is_none() {
            fields.read_alpaca(object)?;
        }
        if fields.completion.is_some() && fields.prompt.is_none() {
            return Err(RowProblem::MissingKey { has: "completion", lacks: "prompt" });
        }
        fields.read_transcripts();
        Ok(fields)
    }

    fn read_sharegpt(
        &mut self,
        conversation: Content,
        object: &mut Map<String, Value>,
    ) -> Result<(), RowProblem> {
        let Content::Chat(mut turns) = conversation else {
            return Err(wrong_type(
                "conversations",
                Some(&json!("")),
                "a list of turns with `from` and `value`",
            ));
        };
        if let Some(system) =
            take_text(object, "system")?.filter(|_| turns.first().is_none_or(|first| first.role != "system"))
        {
            turns.insert(0, Message::system(&system));
        }
        for tool in self.extras.tools.iter_mut().filter(|tool| tool.get("function").is_none()) {
            *tool = json!({"type": "function", "function": tool.take()});
        }
        *(if self.comparison.is_some() { &mut self.prompt } else { &mut self.messages }) =
            Some(Content::Chat(turns));
        Ok(())
    }

    /// Some copies of Alpaca also have the row filled into a template as `text`, which this replaces.
    fn read_alpaca(&mut self, object: &mut Map<String, Value>) -> Result<(), RowProblem> {
        let has = |key: &str| {
            object.iter().any(|(name, value)| name.trim().eq_ignore_ascii_case(key) && value.is_string())
        };
        if !has("instruction") {
            return Ok(());
        }
        let mut turns = Vec::from_iter(take_text(object, "system")?.map(|system| Message::system(&system)));
        if let Some(history) = take(object, "history")? {
            let rounds = serde_json::from_value::<Vec<[String; 2]>>(history.clone());
            let rounds = rounds
                .map_err(|_| wrong_type("history", Some(&history), "a list of [question, answer] lists"))?;
            turns.extend(
                rounds.iter().flat_map(|[asked, said]| [Message::user(asked), Message::assistant(said)]),
            );
        }
        // Dolly calls the last two `context` and `response`.
        let request =
            [take_text(object, "instruction")?, take_text(object, "input")?, take_text(object, "context")?];
        turns.push(Message::user(&Vec::from_iter(request.into_iter().flatten()).join("\n")));
        self.prompt = Some(Content::Chat(turns));
        for key in ["output", "response"] {
            if let Some(value) = take(object, key)? {
                (self.completion, self.text) = (Some(Content::parse(key, value)?), None);
            }
        }
        let is_text = self.responses().all(|response| matches!(response, Content::Text(_)));
        self.was_text = is_text;
        Ok(())
    }

    /// HH's own rows are two whole transcripts. Other copies have a transcript as the prompt.
    fn read_transcripts(&mut self) {
        let turns_of =
            |content: &Content| if let Content::Text(text) = content { parse_transcript(text) } else { None };
        match (&self.prompt, &mut self.comparison) {
            (None, Some(pair)) => {
                let Some((mut chosen, mut rejected)) = turns_of(&pair.chosen).zip(turns_of(&pair.rejected))
                else {
                    return;
                };
                let shared = common_prefix(&chosen, &rejected).min(chosen.len().max(rejected.len()) - 1);
                (pair.chosen, pair.rejected) =
                    (Content::Chat(chosen.split_off(shared)), Content::Chat(rejected.split_off(shared)));
                self.prompt = Some(Content::Chat(chosen));
            }
            (Some(prompt), _) => {
                let Some(mut turns) = turns_of(prompt) else { return };
                let is_open = turns.pop_if(|last| last.is_assistant() && last.content.is_empty()).is_some();
                if !is_open || self.responses().any(|response| matches!(response, Content::Chat(_))) {
                    return;
                }
                self.prompt = Some(Content::Chat(turns));
                self.responses()
                    .for_each(|response| *response = Content::Text(response.to_string().trim().into()));
            }
            (None, None) => return,
        }
        self.was_text = true;
    }

    /// Writes the chats that were made from text as transcripts.
    pub fn flatten(&mut self) {
        let (true, Some(Content::Chat(turns))) = (self.was_text, &self.prompt) else { return };
        let mut prompt = write_transcript(turns);
        let written = |response: &mut Content| match response {
            Content::Text(text) => write_transcript(&[Message::assistant(text)]),
            Content::Chat(turns) => write_transcript(turns),
        };
        let texts: Vec<String> = self.responses().map(written).collect();
        let opening = if texts.iter().all(|text| text.starts_with(ASSISTANT)) { ASSISTANT } else { "" };
        prompt.push_str(opening);
        self.responses()
            .zip(texts)
            .for_each(|(response, text)| *response = Content::Text(text[opening.len()..].into()));
        self.prompt = Some(Content::Text(prompt));
    }

    fn responses(&mut self) -> impl Iterator<Item = &mut Content> {
        self.completion
            .iter_mut()
            .chain(self.comparison.iter_mut().flat_map(|pair| [&mut pair.chosen, &mut pair.rejected]))
    }
}

/// `None` for an empty one too.
fn take_text(object: &mut Map<String, Value>, key: &'static str) -> Result<Option<String>, RowProblem> {
    match take(object, key)? {
        Some(Value::String(text)) => Ok(Some(text).filter(|text| !text.trim().is_empty())),
        None => Ok(None),
        other => Err(wrong_type(key, other.as_ref(), "a string")),
    }
}

fn take_extras(object: &mut Map<String, Value>) -> Result<ChatExtras, RowProblem> {
    // Tables hold these as JSON text, since their schemas vary from row to row.
    let mut parsed = |key| -> Result<Option<Value>, RowProblem> {
        Ok(match take(object, key)? {
            Some(Value::String(text)) if text.trim().is_empty() => None,
            Some(Value::String(text)) => Some(serde_json::from_str(&text).unwrap_or(Value::String(text))),
            value => value.map(without_nulls),
        })
    };
    let tools = match parsed("tools")? {
        None => Vec::new(),
        Some(Value::Array(tools)) if tools.iter().all(Value::is_object) => tools,
        other => {
            return Err(wrong_type(
                "tools",
                other.as_ref(),
                "a list of JSON schemas, or that list as JSON text",
            ));
        }
    };
    let variables = match parsed("chat_template_kwargs")? {
        None => None,
        Some(Value::Object(variables)) => Some(Box::new(variables)),
        other => return Err(wrong_type("chat_template_kwargs", other.as_ref(), "an object")),
    };
    Ok(ChatExtras { tools, variables })
}

fn take_preference(object: &mut Map<String, Value>) -> Result<Preference, RowProblem> {
    let margin = match take(object, "margin")? {
        Some(margin) => margin.as_f64().ok_or_else(|| wrong_type("margin", Some(&margin), "a number"))?,
        None => 0.0,
    };
    match take(object, "tie")? {
        Some(Value::Bool(true)) => Ok(Preference::Tie),
        Some(Value::Bool(false)) | None => Ok(Preference::Chosen { margin }),
        Some(other) => Err(wrong_type("tie", Some(&other), "true or false, without quotes")),
    }
}
