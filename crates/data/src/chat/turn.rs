//! A chat on its way to the template, with what is known of each turn's training.

use crate::marks;
use crate::message::THINK_END;
use crate::notice::Notices;
use crate::{ChatExtras, ChatTemplate, Ending, Message, RowProblem};

/// Stands in for the tag that ends reasoning, so that a template can't cut the text there.
const DISGUISED_THINK_END: &str = "~2718281828~";

#[derive(Clone, Debug)]
pub(crate) struct Turn {
    pub message: Message,
    pub is_trained: bool,
    /// How many bytes of the content the prompt gave.
    pub prefill: usize,
    /// Whether the template is kept from seeing that the content holds reasoning.
    pub hides_reasoning: bool,
}

impl Turn {
    pub fn untrained(message: Message) -> Self {
        Self { message, is_trained: false, prefill: 0, hides_reasoning: false }
    }

    /// Puts `text` before the content.
    pub fn prepend(&mut self, text: &str) {
        self.message.content.insert_str(0, text);
        if self.prefill > 0 {
            self.prefill += text.len();
        }
    }

    /// Joins this turn to the start that the prompt gave it.
    fn continuing(mut self, start: Message) -> Self {
        self.message.content.insert_str(0, &start.content);
        self.prefill = start.content.len();
        for (key, value) in start.extra {
            self.message.extra.entry(key).or_insert(value);
        }
        self
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Chat {
    pub turns: Vec<Turn>,
    pub extras: ChatExtras,
}

impl Chat {
    /// Trains the assistant's turns of the response, except those that are marked against it.
    pub fn new(
        prompt: &[Message],
        response: &[Message],
        extras: &ChatExtras,
        notices: &mut Notices,
    ) -> Result<Self, RowProblem> {
        let mut turns: Vec<Turn> = prompt.iter().cloned().map(Turn::untrained).collect();
        for (index, message) in response.iter().enumerate() {
            let is_trained = marks::is_trained(message, notices)?;
            let mut turn = Turn { is_trained, ..Turn::untrained(message.clone()) };
            if index == 0
                && message.is_assistant()
                && let Some(start) = turns.pop_if(|last| last.message.can_be_continued())
            {
                turn = turn.continuing(start.message);
            }
            turns.push(turn);
        }
        Ok(Self { turns, extras: extras.clone() })
    }

    pub fn render(&self, template: &ChatTemplate, ending: Ending) -> Result<String, RowProblem> {
        let mut messages = Vec::with_capacity(self.turns.len());
        for turn in &self.turns {
            let mut message = turn.message.clone();
            if turn.hides_reasoning {
                message.content = message.content.replace(THINK_END, DISGUISED_THINK_END);
            }
            messages.push(message);
        }
        let text = template.render_with(&messages, &self.extras, ending)?;
        let hides_reasoning = self.turns.iter().any(|turn| turn.hides_reasoning);
        Ok(if hides_reasoning { text.replace(DISGUISED_THINK_END, THINK_END) } else { text })
    }
}
