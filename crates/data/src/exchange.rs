//! A prompt and its response in one form. Every row shape is reduced to this before it is tokenised.

use crate::{Content, Message, RowProblem};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Exchange {
    Text {
        prompt: String,
        response: String,
    },
    /// The response is the assistant's turns after the first `prompt_turns` messages.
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

    /// Chosen, then rejected. Chats that don't say where their prompt ends get their shared turns as one.
    pub fn sides(prompt: Option<&Content>, sides: [&Content; 2]) -> Result<[Self; 2], RowProblem> {
        let mut sides = sides.map(|side| Self::new(prompt, side));
        match &mut sides {
            [Self::Text { .. }, Self::Text { .. }] => {}
            [Self::Chat { messages: a, prompt_turns: m }, Self::Chat { messages: b, prompt_turns: n }] => {
                if *m == 0 || *n == 0 {
                    // Equal chats keep their last turn as the response.
                    let shared = common_prefix(a, b).min(a.len().max(b.len()).saturating_sub(1));
                    (*m, *n) = (shared, shared);
                }
            }
            _ => return Err(RowProblem::MixedSides),
        }
        Ok(sides)
    }

    /// What the response answers. A chat with no marked prompt gives all but the assistant's last turn.
    pub fn into_prompt(self) -> Content {
        match self {
            Self::Text { prompt, .. } => Content::Text(prompt),
            Self::Chat { mut messages, prompt_turns: 0 } => {
                messages.pop_if(|last| last.is_assistant());
                Content::Chat(messages)
            }
            Self::Chat { mut messages, prompt_turns } => {
                messages.truncate(prompt_turns);
                Content::Chat(messages)
            }
        }
    }
}

fn holds_its_prompt(messages: &[Message]) -> bool {
    messages.first().is_some_and(|first| !first.is_assistant())
}

pub(crate) fn common_prefix<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
