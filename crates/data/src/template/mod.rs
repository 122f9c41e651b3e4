//! Chat templates, rendered as transformers renders them.

mod environment;
mod tojson;

use std::collections::BTreeMap;
use std::ops::Range;

use minijinja::value::Serde;
use minijinja::{Environment, Value};
use serde_json::Map;

use crate::exchange::common_prefix;
use crate::{Message, RowProblem};

/// Stands in for a message's text, to show where a template puts it. No case or trim filter changes it.
const MARKER: &str = "\u{f8f0}31415\u{f8f1}";

/// How a rendered chat ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With the last message.
    Closed,
    /// With the opening of an assistant turn.
    GenerationPrompt,
}

pub struct ChatTemplate {
    environment: Environment<'static>,
}

impl ChatTemplate {
    /// `variables` are what the template sees beside the messages, such as `eos_token`.
    pub fn new(source: &str, variables: &Map<String, serde_json::Value>) -> Result<Self, RowProblem> {
        let mut environment = environment::with_template(source).map_err(problem)?;
        for (name, value) in variables {
            environment.add_global(name.clone(), Serde(value));
        }
        Ok(Self { environment })
    }

    pub fn render(&self, messages: &[Message], ending: Ending) -> Result<String, RowProblem> {
        let context = BTreeMap::from([
            ("messages", Value::from(Serde(messages))),
            ("add_generation_prompt", Value::from(ending == Ending::GenerationPrompt)),
        ]);
        let template = self.environment.get_template(environment::TEMPLATE).map_err(problem)?;
        template.render(Serde(context)).map_err(problem)
    }

    /// The bytes of `text`, the rendered `messages`, that the model writes for `turn`, without the token that
    /// closes it. `None` if the template leaves the turn out.
    pub(crate) fn locate(
        &self,
        messages: &[Message],
        turn: usize,
        text: &str,
    ) -> Result<Option<Range<usize>>, RowProblem> {
        // Templates trim and rewrite contents, and treat the last turn differently, so neither searching for
        // the content nor rendering a shorter chat finds it. Changing it and comparing does.
        let mut marked = messages.to_vec();
        marked[turn].content = MARKER.into();
        let marked = self.render(&marked, Ending::Closed)?;
        let Some((before, after)) = marked.rsplit_once(MARKER) else { return Ok(None) };
        let suffix = text.bytes().rev().zip(after.bytes().rev()).take_while(|(a, b)| a == b).count();
        let end = text.ceil_char_boundary(text.len() - suffix);
        // Whatever follows the generation prompt is the model's to write, such as an empty reasoning block.
        let start = match self.render(&messages[..turn], Ending::GenerationPrompt) {
            Ok(prompt) if text.starts_with(&prompt) => prompt.len(),
            _ => common_prefix(text.as_bytes(), before.as_bytes()),
        };
        Ok(Some(start.min(end)..end))
    }

    /// What the template writes after the text of a chat's last assistant turn.
    pub(crate) fn closing_text(&self) -> Option<String> {
        let text = self.render(&[Message::user("Hello"), Message::assistant(MARKER)], Ending::Closed).ok()?;
        text.rsplit_once(MARKER).map(|(_, after)| after.into())
    }
}

fn problem(error: minijinja::Error) -> RowProblem {
    let what = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
    let place = error.line().map(|line| format!(" (line {line} of the template)")).unwrap_or_default();
    RowProblem::Template { cause: what + &place }
}
