//! Chat templates, rendered as transformers renders them.

mod dialect;
mod environment;
mod extras;
mod failure;
mod tojson;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, Value};
use serde_json::{Map, Value as Json};

pub(crate) use self::dialect::{Dialect, PROBE};
pub use self::extras::ChatExtras;
pub(crate) use self::extras::ENABLE_THINKING;
pub(crate) use self::tojson::python_style;
use crate::limits::MOST_ROW_BYTES;
use crate::{Message, RowProblem};

/// Twice what a row may hold.
const MOST_OUTPUT_BYTES: usize = 2 * MOST_ROW_BYTES;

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
    dialect: OnceLock<Dialect>,
}

impl ChatTemplate {
    /// For models that have none, by name.
    pub const BUILT_IN: [(&str, &str); 3] = [
        ("plain", include_str!("plain.jinja")),
        ("chatml", include_str!("chatml.jinja")),
        ("smollm2-tools", include_str!("smollm2_tools.jinja")),
    ];

    /// `variables` are what the template sees beside the messages, such as `eos_token`.
    pub fn new(source: &str, variables: &Map<String, Json>) -> Result<Self, RowProblem> {
        let mut environment = environment::with_template(source).map_err(problem)?;
        for (name, value) in variables {
            environment.add_global(name.clone(), Serde(value));
        }
        Ok(Self { environment, dialect: OnceLock::new() })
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
        self.run(&self.dialect().translate(messages), extras, ending)
    }

    pub(crate) fn dialect(&self) -> Dialect {
        let render = |messages: &[Json], extras: &ChatExtras| self.run(messages, extras, Ending::Closed).ok();
        *self.dialect.get_or_init(|| Dialect::probe(render))
    }

    fn run(&self, messages: &[Json], extras: &ChatExtras, ending: Ending) -> Result<String, RowProblem> {
        let variables = extras.variables.iter().flat_map(|variables| variables.iter());
        let mut context: BTreeMap<&str, Value> =
            variables.map(|(name, value)| (name.as_str(), Value::from(Serde(value)))).collect();
        context.insert("messages", Value::from(Serde(messages)));
        context.insert("add_generation_prompt", Value::from(ending == Ending::GenerationPrompt));
        if !extras.tools.is_empty() {
            context.insert("tools", Value::from(Serde(&extras.tools)));
        }
        let template = self.environment.get_template(environment::TEMPLATE).map_err(problem)?;
        let mut output = Capped::default();
        template.render_captured_to(Serde(context), &mut output).map_err(problem)?;
        Ok(String::from_utf8(output.0).expect("a template writes text"))
    }

    /// What the template writes after the text of a chat's last assistant turn.
    pub(crate) fn closing_text(&self) -> Result<String, RowProblem> {
        let text = self.render(&[Message::user("Hello"), Message::assistant(PROBE)], Ending::Closed)?;
        match text.rsplit_once(PROBE) {
            Some((_, after)) => Ok(after.into()),
            None => Err(RowProblem::Template { cause: "it doesn't write the assistant's turn".into() }),
        }
    }

    /// What the template writes between a turn's reasoning and its answer.
    pub(crate) fn text_after_reasoning(&self) -> Option<String> {
        let answer = Message::assistant(PROBE).with("reasoning_content", PROBE);
        let text = self.render(&[Message::user("Hello"), answer], Ending::Closed).ok()?;
        let (_, after_reasoning) = text.split_once(PROBE)?;
        after_reasoning.split_once(PROBE).map(|(between, _)| between.into())
    }
}

/// An output that refuses to grow past its limit.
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
