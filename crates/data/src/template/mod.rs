//! Chat templates, rendered as transformers renders them.

mod environment;
mod failure;
mod locate;
mod tojson;
mod tools;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, Value};
use serde_json::Map;

pub(crate) use self::locate::Rendered;
pub use self::tools::ChatExtras;
use self::tools::ToolSupport;
use crate::limits::MOST_ROW_BYTES;
use crate::{Message, RowProblem};

/// Twice what a row may hold.
const MOST_OUTPUT_BYTES: usize = 2 * MOST_ROW_BYTES;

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
    tool_support: OnceLock<ToolSupport>,
}

impl ChatTemplate {
    /// For models that have none, by name.
    pub const BUILT_IN: [(&str, &str); 2] =
        [("plain", include_str!("plain.jinja")), ("chatml", include_str!("chatml.jinja"))];

    /// `variables` are what the template sees beside the messages, such as `eos_token`.
    pub fn new(source: &str, variables: &Map<String, serde_json::Value>) -> Result<Self, RowProblem> {
        let mut environment = environment::with_template(source).map_err(problem)?;
        for (name, value) in variables {
            environment.add_global(name.clone(), Serde(value));
        }
        Ok(Self { environment, tool_support: OnceLock::new() })
    }

    pub fn render(&self, messages: &[Message], ending: Ending) -> Result<String, RowProblem> {
        self.render_with(messages, &ChatExtras::default(), ending)
    }

    pub fn render_with(
        &self,
        messages: &[Message],
        extras: &ChatExtras,
        ending: Ending,
    ) -> Result<String, RowProblem> {
        let variables = extras.variables.iter().flat_map(|variables| variables.iter());
        let mut context: BTreeMap<&str, Value> =
            variables.map(|(name, value)| (name.as_str(), Value::from(Serde(value)))).collect();
        context.insert("messages", Value::from(Serde(messages)));
        context.insert("add_generation_prompt", Value::from(ending == Ending::GenerationPrompt));
        if !extras.tools.is_empty() {
            context.insert("tools", Value::from(Serde(&extras.tools)));
        }
        let (template, mut output) =
            (self.environment.get_template(environment::TEMPLATE).map_err(problem)?, Capped::default());
        template.render_captured_to(Serde(context), &mut output).map_err(problem)?;
        Ok(String::from_utf8(output.0).expect("a template writes text"))
    }

    /// Moves the tools, calls and results that the template would drop into the turns' text. Says whether there
    /// were any.
    pub(crate) fn spell_out_tools(&self, messages: &mut Vec<Message>, extras: &mut ChatExtras) -> bool {
        let render = |messages: &[Message], tools: &[serde_json::Value]| {
            self.render_with(messages, &ChatExtras { tools: tools.to_vec(), variables: None }, Ending::Closed)
                .ok()
        };
        self.tool_support.get_or_init(|| ToolSupport::probe(render)).spell_out(messages, &mut extras.tools)
    }

    /// What the template writes after the text of a chat's last assistant turn.
    pub(crate) fn closing_text(&self) -> Result<String, RowProblem> {
        let text = self.render(&[Message::user("Hello"), Message::assistant(MARKER)], Ending::Closed)?;
        let unwritten = || RowProblem::Template { cause: "it doesn't write the assistant's turn".into() };
        text.rsplit_once(MARKER).map(|(_, after)| after.into()).ok_or_else(unwritten)
    }
}

#[derive(Default)]
struct Capped(Vec<u8>);

impl std::io::Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() + bytes.len() > MOST_OUTPUT_BYTES { Ok(0) } else { self.0.write(bytes) }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn problem(error: minijinja::Error) -> RowProblem {
    let what = match error.kind() {
        ErrorKind::OutOfFuel => format!("it took more than {} steps", environment::MOST_STEPS),
        ErrorKind::WriteFailure => format!("it wrote more than {} MB", MOST_OUTPUT_BYTES >> 20),
        kind => error.detail().map_or_else(|| kind.to_string(), str::to_owned),
    };
    let place = error.line().map(|line| format!(" (line {line} of the template)")).unwrap_or_default();
    RowProblem::Template { cause: what + &place }
}
