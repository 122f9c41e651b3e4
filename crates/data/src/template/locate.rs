//! Finding an assistant's turn in a rendered chat.
//!
//! Templates trim and rewrite contents, and treat the last turn differently, so neither searching for the content
//! nor rendering a shorter chat finds a turn. Changing it and comparing does.

use std::ops::Range;

use super::{ChatExtras, ChatTemplate, Ending, MARKER};
use crate::exchange::common_prefix;
use crate::{Message, RowProblem};

/// A chat, and what a template made of it.
pub(crate) struct Rendered<'a> {
    pub template: &'a ChatTemplate,
    pub messages: &'a [Message],
    pub extras: &'a ChatExtras,
    pub text: &'a str,
}

impl Rendered<'_> {
    /// The bytes that the model writes for `turn`, without the token that closes it. `None` if the template leaves
    /// the turn out. `ends` are the texts of the tokens that can close a turn.
    pub fn locate(&self, turn: usize, ends: &[String]) -> Result<Option<Range<usize>>, RowProblem> {
        let (text, has_calls) = (self.text, self.messages[turn].has_calls());
        let mut marked = self.messages.to_vec();
        marked[turn].content = MARKER.into();
        marked[turn].extra.shift_remove("tool_calls");

        let (rendering, is_whole) = match self.render(&marked, Ending::Closed) {
            // Without its call, the turn and the answer to the call's result may break a rule of alternation.
            Err(_) if has_calls => {
                let later = marked[turn + 1..].iter().take_while(|message| message.role != "user").count();
                marked.drain(turn + 1..turn + 1 + later);
                (self.render(&marked, Ending::Closed)?, false)
            }
            rendering => (rendering?, true),
        };
        let Some((before, after)) = rendering.rsplit_once(MARKER) else { return Ok(None) };
        // Whatever follows the generation prompt is the model's to write, such as an empty reasoning block.
        let start = match self.render(&self.messages[..turn], Ending::GenerationPrompt) {
            Ok(prompt) if text.starts_with(&prompt) => prompt.len(),
            _ => text.floor_char_boundary(common_prefix(text.as_bytes(), before.as_bytes())),
        };
        let end = if is_whole {
            let suffix = text.bytes().rev().zip(after.bytes().rev()).take_while(|(a, b)| a == b).count();
            text.ceil_char_boundary(text.len() - suffix)
        } else {
            ends.iter()
                .filter_map(|end| text[start..].find(end))
                .min()
                .map_or(text.len(), |length| start + length)
        };
        Ok(Some(start.min(end)..end))
    }

    fn render(&self, messages: &[Message], ending: Ending) -> Result<String, RowProblem> {
        self.template.render_with(messages, self.extras, ending)
    }
}
