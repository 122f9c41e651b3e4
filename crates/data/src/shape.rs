//! The layouts that other tools give a row, all brought to TRL's fields.

use pistar_methods::Preference;
use serde_json::{Value, json};

use crate::exchange::{common_prefix, holds_its_prompt};
use crate::json::{Object, find, take, take_nested, wrong_type};
use crate::ranked::Ranked;
use crate::template::ENABLE_THINKING;
use crate::transcript::{ASSISTANT, parse_transcript, write_transcript};
use crate::turns::parse_content;
use crate::{ChatExtras, Content, Message, RowProblem, marks};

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
    /// Never beside a `comparison`.
    pub ranked: Option<Ranked>,
    pub extras: ChatExtras,
    /// Whether the chats were made here from text, and so can become text again.
    pub was_text: bool,
    /// Whether the row has a `system` column that couldn't become a turn.
    pub ignores_system: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Comparison {
    pub chosen: Content,
    pub rejected: Content,
    pub preference: Preference,
}

impl Fields {
    /// Takes the columns that belong to a shape out of `object`.
    pub fn take_from(object: &mut Object) -> Result<Self, RowProblem> {
        let mut fields = Self {
            prompt: take_content(object, "prompt")?,
            completion: take_content(object, "completion")?,
            messages: take_content(object, "messages")?,
            text: take_content(object, "text")?,
            ..Self::default()
        };
        fields.take_chosen_and_rejected(object)?;
        fields.extras = take_extras(object)?;
        let mut system = None;
        if fields.messages.is_none()
            && let Some(conversation) = take_content(object, "conversations")?
        {
            system = take_text(object, "system")?;
            fields.read_sharegpt(conversation)?;
        } else if fields.prompt.is_none() && fields.messages.is_none() && is_alpaca(object) {
            system = take_text(object, "system")?;
            fields.read_alpaca(object)?;
        }
        if fields.completion.is_some() && fields.prompt.is_none() {
            return Err(RowProblem::MissingKey { has: "completion", lacks: "prompt" });
        }
        if fields.has_only_a_prompt() {
            // These stay columns, and may mean something else. `Row::ranking` says what is wrong with them.
            fields.ranked = Ranked::from_columns(object).ok().flatten();
        }
        fields.read_transcripts();
        // In TRL's shapes it stays a column too, since rewards receive those.
        if let Some(system) = system.as_deref().or_else(|| system_column(object)) {
            fields.add_system(system);
        }
        Ok(fields)
    }

    pub fn has_only_a_prompt(&self) -> bool {
        let has_text = [&self.completion, &self.messages, &self.text].iter().any(|field| field.is_some());
        self.prompt.is_some() && !has_text && self.comparison.is_none() && self.ranked.is_none()
    }

    fn take_chosen_and_rejected(&mut self, object: &mut Object) -> Result<(), RowProblem> {
        match (take_content(object, "chosen")?, take(object, "rejected")?) {
            (Some(chosen), Some(rejected)) if Ranked::is_several(&rejected) => {
                self.ranked = Some(Ranked::against(chosen, &rejected, take_preference(object)?)?);
            }
            (Some(chosen), Some(rejected)) => {
                let rejected = parse_content("rejected", rejected)?;
                self.comparison = Some(Comparison { chosen, rejected, preference: take_preference(object)? });
            }
            (Some(_), None) => return Err(RowProblem::MissingKey { has: "chosen", lacks: "rejected" }),
            (None, Some(_)) => return Err(RowProblem::MissingKey { has: "rejected", lacks: "chosen" }),
            (None, None) => {}
        }
        Ok(())
    }

    fn read_sharegpt(&mut self, conversation: Content) -> Result<(), RowProblem> {
        if !conversation.is_chat() {
            return Err(wrong_type(
                "conversations",
                Some(&json!("")),
                "a list of turns with `from` and `value`",
            ));
        }
        for tool in self.extras.tools.iter_mut().filter(|tool| tool.get("function").is_none()) {
            *tool = json!({"type": "function", "function": tool.take()});
        }
        if self.comparison.is_some() || self.ranked.is_some() {
            self.prompt = Some(conversation);
        } else {
            self.messages = Some(conversation);
        }
        Ok(())
    }

    fn read_alpaca(&mut self, object: &mut Object) -> Result<(), RowProblem> {
        let mut turns = Vec::new();
        if let Some(history) = take(object, "history")? {
            let rounds: Vec<[String; 2]> = serde_json::from_value(history.clone())
                .map_err(|_| wrong_type("history", Some(&history), "a list of [question, answer] lists"))?;
            for [question, answer] in rounds {
                turns.push(Message::user(&question));
                turns.push(Message::assistant(&answer));
            }
        }
        // Dolly has `context` for `input`, and `response` for `output`.
        let mut request = Vec::new();
        for key in ["instruction", "input", "context"] {
            request.extend(take_text(object, key)?);
        }
        turns.push(Message::user(&request.join("\n")));
        self.prompt = Some(Content::Chat(turns));
        for key in ["output", "response"] {
            if let Some(response) = take_content(object, key)? {
                self.completion = Some(response);
                // Some copies of Alpaca also have the row filled into a template as `text`.
                self.text = None;
            }
        }
        self.was_text = !self.has_chat_response();
        Ok(())
    }

    /// HH's own rows are two whole transcripts. Other copies have a transcript as the prompt.
    fn read_transcripts(&mut self) {
        let turns_of = |content: &Content| match content {
            Content::Text(text) => parse_transcript(text),
            Content::Chat(_) => None,
        };
        match (&self.prompt, &mut self.comparison) {
            (None, Some(pair)) => {
                let Some(mut chosen) = turns_of(&pair.chosen) else { return };
                let Some(mut rejected) = turns_of(&pair.rejected) else { return };
                let shared = common_prefix(&chosen, &rejected).min(chosen.len().max(rejected.len()) - 1);
                pair.chosen = Content::Chat(chosen.split_off(shared));
                pair.rejected = Content::Chat(rejected.split_off(shared));
                self.prompt = Some(Content::Chat(chosen));
            }
            (Some(prompt), _) => {
                let Some(mut turns) = turns_of(prompt) else { return };
                let is_open = turns.pop_if(|last| last.is_assistant() && last.content.is_empty()).is_some();
                if !is_open || self.has_chat_response() {
                    return;
                }
                self.prompt = Some(Content::Chat(turns));
                self.trim_responses();
            }
            (None, None) => return,
        }
        self.was_text = true;
    }

    /// Opens each of the row's chats with a system turn, unless its text is empty. A plain prompt becomes a chat.
    pub fn add_system(&mut self, system: &str) {
        let prompt_turns = match &self.prompt {
            Some(Content::Chat(turns)) => Some(turns.clone()),
            _ => None,
        };
        let is_whole_chat = |content: &Content| match (content, &prompt_turns) {
            (Content::Chat(turns), Some(prompt)) => turns.starts_with(prompt),
            (Content::Chat(turns), None) => holds_its_prompt(turns),
            (Content::Text(_), _) => false,
        };
        let responses_hold_prompt = self.responses().any(|response| is_whole_chat(response));
        let only_messages_respond = self.messages.is_some() && self.responses().next().is_none();
        if let Some(Content::Text(prompt)) = &self.prompt
            && !(responses_hold_prompt || only_messages_respond)
        {
            if !system.is_empty() && prompt.contains(system.trim()) {
                return;
            }
            self.prompt = Some(Content::Chat(vec![Message::user(prompt)]));
            self.was_text = !self.has_chat_response();
            self.trim_responses();
        }
        if system.is_empty() {
            return;
        }

        let mut is_used = false;
        for content in [&mut self.prompt, &mut self.messages, &mut self.text].into_iter().flatten() {
            is_used |= open_with_system(content, system);
        }
        for response in self.responses().filter(|response| is_whole_chat(response)) {
            is_used |= open_with_system(response, system);
        }
        self.ignores_system |= !is_used;
    }

    /// Writes the chats that were made from text as transcripts.
    pub fn flatten(&mut self) {
        let (true, Some(Content::Chat(turns))) = (self.was_text, &self.prompt) else { return };
        let prompt = write_transcript(turns);
        let written = |response: &mut Content| match response {
            Content::Text(text) => write_transcript(&[Message::assistant(text)]),
            Content::Chat(turns) => write_transcript(turns),
        };
        let texts: Vec<String> = self.responses().map(written).collect();
        let opening = if texts.iter().all(|text| text.starts_with(ASSISTANT)) { ASSISTANT } else { "" };
        for (response, text) in self.responses().zip(texts) {
            *response = Content::Text(text[opening.len()..].into());
        }
        self.prompt = Some(Content::Text(prompt + opening));
    }

    /// The space that joined a plain response to its prompt is no part of a turn.
    fn trim_responses(&mut self) {
        for response in self.responses() {
            if let Content::Text(text) = response {
                *text = text.trim().into();
            }
        }
    }

    fn has_chat_response(&mut self) -> bool {
        self.responses().any(|response| response.is_chat())
    }

    fn responses(&mut self) -> impl Iterator<Item = &mut Content> {
        let sides = self.comparison.iter_mut().flat_map(|pair| [&mut pair.chosen, &mut pair.rejected]);
        self.completion
            .iter_mut()
            .chain(sides)
            .chain(self.ranked.iter_mut().flat_map(|ranked| &mut ranked.responses))
    }
}

/// Returns whether the content now holds the system's text. A chat's own system turn is left as it is.
fn open_with_system(content: &mut Content, system: &str) -> bool {
    let turns = match content {
        Content::Text(text) => return text.contains(system.trim()),
        Content::Chat(turns) => turns,
    };
    if !turns.first().is_some_and(Message::is_system) {
        turns.insert(0, Message::system(system));
    }
    turns[0].content.contains(system.trim())
}

fn system_column(object: &Object) -> Option<&str> {
    let mut texts = ["system", "system_prompt"].into_iter().filter_map(|key| find(object, key)?.as_str());
    texts.find(|text| !text.trim().is_empty())
}

fn is_alpaca(object: &Object) -> bool {
    find(object, "instruction").is_some_and(Value::is_string)
}

fn take_content(object: &mut Object, key: &'static str) -> Result<Option<Content>, RowProblem> {
    take(object, key)?.map(|value| parse_content(key, value)).transpose()
}

/// A blank text counts as absent.
fn take_text(object: &mut Object, key: &'static str) -> Result<Option<String>, RowProblem> {
    match take(object, key)? {
        Some(Value::String(text)) => Ok(Some(text).filter(|text| !text.trim().is_empty())),
        None => Ok(None),
        other => Err(wrong_type(key, other.as_ref(), "a string")),
    }
}

fn take_extras(object: &mut Object) -> Result<ChatExtras, RowProblem> {
    let tools = match take_nested(object, "tools")? {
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
    let variables = match take_nested(object, "chat_template_kwargs")? {
        None => None,
        Some(Value::Object(variables)) => Some(Box::new(variables)),
        other => return Err(wrong_type("chat_template_kwargs", other.as_ref(), "an object")),
    };
    let mut extras = ChatExtras { tools, variables };
    // verl gives this variable a column of its own.
    if let Some(is_enabled) = find(object, ENABLE_THINKING).and_then(marks::boolean) {
        extras.default_thinking(is_enabled);
    }
    Ok(extras)
}

fn take_preference(object: &mut Object) -> Result<Preference, RowProblem> {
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
