//! A prompt and its response in one form. Every row shape is reduced to this before it is tokenised.

use crate::{Content, Message, RowProblem};

#[derive(Clone, Debug, PartialEq)]
pub enum Exchange {
    Text {
        prompt: String,
        response: String,
    },
    /// The response is the assistant's turns after the first `prompt_turns` messages. If those end with an
    /// assistant's turn, the response's first turn continues it.
    Chat {
        messages: Vec<Message>,
        prompt_turns: usize,
    },
}

impl Exchange {
    pub fn new(prompt: Option<&Content>, response: &Content) -> Self {
        let chat = |prompt: &[Message], response: &[Message]| Self::Chat {
            messages: [prompt, response].concat(),
            prompt_turns: prompt.len(),
        };
        match (prompt, response) {
            (None, Content::Text(text)) => Self::Text { prompt: String::new(), response: text.clone() },
            (None, Content::Chat(messages)) => chat(&[], messages),
            (Some(Content::Text(prompt)), Content::Text(response)) => {
                Self::Text { prompt: prompt.clone(), response: response.clone() }
            }
            (Some(Content::Chat(prompt)), Content::Text(text)) => chat(prompt, &[Message::assistant(text)]),
            (Some(Content::Chat(prompt)), Content::Chat(messages)) => {
                chat(prompt, messages.strip_prefix(&prompt[..]).unwrap_or(messages))
            }
            (Some(Content::Text(_)), Content::Chat(messages)) if holds_its_prompt(messages) => {
                chat(&[], messages)
            }
            (Some(Content::Text(text)), Content::Chat(messages)) => chat(&[Message::user(text)], messages),
        }
    }

    /// Several responses to one prompt. Chats that don't say where their prompt ends get their shared turns as one.
    pub fn alternatives(prompt: Option<&Content>, responses: &[&Content]) -> Result<Vec<Self>, RowProblem> {
        let mut exchanges = Vec::from_iter(responses.iter().map(|response| Self::new(prompt, response)));
        let mut chats = Vec::from_iter(exchanges.iter_mut().filter_map(|exchange| match exchange {
            Self::Chat { messages, prompt_turns } => Some((&messages[..], prompt_turns)),
            Self::Text { .. } => None,
        }));
        if !chats.is_empty() && chats.len() < responses.len() {
            return Err(RowProblem::MixedSides);
        }
        if chats.iter().any(|(_, prompt_turns)| **prompt_turns == 0) {
            let shared = chats[1..].iter().map(|(other, _)| shared_prompt_turns(chats[0].0, other)).min();
            for (_, prompt_turns) in &mut chats {
                **prompt_turns = shared.unwrap_or(0);
            }
        }
        Ok(exchanges)
    }

    /// What the response answers. A chat with no marked prompt gives all but the assistant's turns at its end.
    pub fn prompt(&self) -> Content {
        match self {
            Self::Text { prompt, .. } => Content::Text(prompt.clone()),
            Self::Chat { messages, .. } => Content::Chat(messages[..self.response_start()].to_vec()),
        }
    }

    /// All that follows the prompt.
    pub fn rest(&self) -> Content {
        match self {
            Self::Text { response, .. } => Content::Text(response.clone()),
            Self::Chat { messages, .. } => Content::Chat(messages[self.response_start()..].to_vec()),
        }
    }

    /// What the assistant says after that.
    pub fn response(&self) -> String {
        match self {
            Self::Text { response, .. } => response.clone(),
            Self::Chat { messages, .. } => {
                spoken(messages[self.response_start()..].iter().filter(|turn| turn.is_assistant()))
            }
        }
    }

    /// All that is said, with no roles, for a model that knows nothing of chats.
    pub(crate) fn plain_text(&self) -> String {
        match self {
            Self::Text { prompt, response } => [prompt.as_str(), response].concat(),
            Self::Chat { messages, .. } => spoken(messages.iter()),
        }
    }

    fn response_start(&self) -> usize {
        match self {
            Self::Text { .. } => 0,
            Self::Chat { messages, prompt_turns: 0 } => {
                messages.iter().rposition(|turn| !turn.is_assistant()).map_or(0, |last| last + 1)
            }
            Self::Chat { prompt_turns, .. } => *prompt_turns,
        }
    }
}

/// How many turns of two whole chats make their prompt.
fn shared_prompt_turns(chosen: &[Message], rejected: &[Message]) -> usize {
    // Equal chats keep their last turn as the response.
    let mut shared = common_prefix(chosen, rejected).min(chosen.len().max(rejected.len()).saturating_sub(1));
    // Two assistant's turns in a row are separate turns here, so the prompt must not end between them.
    let answers_at = |index: usize| {
        [chosen, rejected].iter().any(|side| side.get(index).is_some_and(Message::is_assistant))
    };
    while shared > 0 && chosen[shared - 1].can_be_continued() && answers_at(shared) {
        shared -= 1;
    }
    shared
}

fn spoken<'a>(turns: impl Iterator<Item = &'a Message>) -> String {
    let texts: Vec<_> = turns.map(|turn| turn.content.as_str()).collect();
    texts.join("\n\n")
}

pub(crate) fn holds_its_prompt(messages: &[Message]) -> bool {
    messages.first().is_some_and(|first| !first.is_assistant())
}

pub(crate) fn common_prefix<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
