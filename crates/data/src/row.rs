//! A row of a data file, and what it offers to each purpose.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use pistar_methods::Preference;
use serde_json::{Map, Value, json};

use crate::exchange::Exchange;
use crate::message::{kind, take, wrong_type};
use crate::{Content, Error, Message, Result, RowProblem};

/// Where a row came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub file: Arc<Path>,
    /// Counted from 1.
    pub line: usize,
}

impl Source {
    pub fn new(file: impl AsRef<Path>, line: usize) -> Self {
        Self { file: file.as_ref().into(), line }
    }

    pub(crate) fn error(&self, problem: RowProblem) -> Error {
        Error::Row { at: self.clone(), problem }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.file.display(), self.line)
    }
}

/// What a row is wanted as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Demonstration,
    Pair,
    Prompt,
}

impl Purpose {
    pub(crate) fn shapes(self) -> &'static str {
        match self {
            Self::Demonstration => "`prompt` and `completion`, `messages`, or `text`; or a .txt file",
            Self::Pair => "`chosen` and `rejected`, with or without `prompt`",
            Self::Prompt => "`prompt` or `messages`; or a .txt file with a prompt on each line",
        }
    }
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Demonstration => "a demonstration",
            Self::Pair => "a preference pair",
            Self::Prompt => "a prompt",
        })
    }
}

/// Published data sets often hold several shapes in one row, so the purpose decides which is read.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    source: Source,
    fields: Fields,
    columns: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Fields {
    prompt: Option<Content>,
    completion: Option<Content>,
    messages: Option<Content>,
    text: Option<Content>,
    comparison: Option<Comparison>,
}

#[derive(Clone, Debug, PartialEq)]
struct Comparison {
    chosen: Content,
    rejected: Content,
    preference: Preference,
}

impl Row {
    pub fn from_json(value: Value, source: Source) -> Result<Self> {
        let Value::Object(mut columns) = value else {
            return Err(source.error(RowProblem::NotAnObject { found: kind(&value) }));
        };
        let fields = Fields::take_from(&mut columns).map_err(|problem| source.error(problem))?;
        Ok(Self { source, fields, columns })
    }

    pub fn from_prompt(prompt: Content, source: Source) -> Self {
        Self { source, fields: Fields { prompt: Some(prompt), ..Fields::default() }, columns: Map::new() }
    }

    /// A line of a text file has no key to say what it is, so it serves as a text or as a prompt.
    pub(crate) fn from_line(line: &str, source: Source) -> Self {
        let mut row = Self::from_prompt(Content::Text(line.into()), source);
        row.fields.text = row.fields.prompt.clone();
        row
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The columns that belong to no shape, such as `answer`.
    pub fn columns(&self) -> &Map<String, Value> {
        &self.columns
    }

    pub fn is_pair(&self) -> bool {
        self.fields.comparison.is_some()
    }

    pub fn prompt(&self) -> Result<Content> {
        let Fields { prompt, completion, messages, comparison, text } = &self.fields;
        let chat = [messages, text].into_iter().flatten().find(|whole| matches!(whole, Content::Chat(_)));
        let exchange = match (prompt, completion, comparison, chat) {
            (Some(prompt @ Content::Chat(_)), ..) => return Ok(prompt.clone()),
            (Some(prompt), Some(completion), ..) => Exchange::new(Some(prompt), completion),
            (Some(_), _, Some(_), _) | (_, _, Some(Comparison { chosen: Content::Chat(_), .. }), _) => {
                let ([chosen, _], _) = self.comparison()?;
                chosen
            }
            (.., Some(chat)) => Exchange::new(None, chat),
            (Some(prompt), ..) => return Ok(prompt.clone()),
            (None, ..) => return Err(self.wrong_shape(Purpose::Prompt)),
        };
        Ok(exchange.into_prompt())
    }

    /// A `prompt` + `completion` row that answers this row's prompt, in the prompt's form.
    pub fn with_completion(&self, completion: &str) -> Result<Value> {
        Ok(match self.prompt()? {
            prompt @ Content::Text(_) => json!({"prompt": prompt, "completion": completion}),
            prompt => json!({"prompt": prompt, "completion": [Message::assistant(completion)]}),
        })
    }

    pub(crate) fn demonstration(&self) -> Result<Exchange> {
        let Fields { prompt, completion, messages, text, .. } = &self.fields;
        match (completion, messages.as_ref().or(text.as_ref())) {
            (Some(completion), _) => Ok(Exchange::new(prompt.as_ref(), completion)),
            (None, Some(whole)) => Ok(Exchange::new(None, whole)),
            (None, None) => Err(self.wrong_shape(Purpose::Demonstration)),
        }
    }

    pub(crate) fn comparison(&self) -> Result<([Exchange; 2], Preference)> {
        let pair = self.fields.comparison.as_ref().ok_or_else(|| self.wrong_shape(Purpose::Pair))?;
        let sides = Exchange::sides(self.fields.prompt.as_ref(), [&pair.chosen, &pair.rejected]);
        Ok((sides.map_err(|problem| self.source.error(problem))?, pair.preference))
    }

    fn wrong_shape(&self, purpose: Purpose) -> Error {
        let Fields { prompt, completion, messages, text, comparison } = &self.fields;
        let known = [
            ("prompt", prompt.is_some() && prompt != text),
            ("completion", completion.is_some()),
            ("messages", messages.is_some()),
            ("text", text.is_some()),
            ("chosen", comparison.is_some()),
            ("rejected", comparison.is_some()),
        ];
        let known = known.into_iter().filter_map(|(key, present)| present.then_some(key));
        let keys: Vec<_> = known.chain(self.columns.keys().map(String::as_str)).collect();
        let keys = if keys.is_empty() { "no values".into() } else { format!("`{}`", keys.join("`, `")) };
        self.source.error(RowProblem::WrongShape { keys, purpose })
    }
}

impl Fields {
    fn take_from(object: &mut Map<String, Value>) -> Result<Self, RowProblem> {
        let mut content = |key| take(object, key)?.map(|value| Content::parse(key, value)).transpose();
        let (prompt, completion) = (content("prompt")?, content("completion")?);
        let (messages, text) = (content("messages")?, content("text")?);
        if completion.is_some() && prompt.is_none() {
            return Err(RowProblem::MissingKey { has: "completion", lacks: "prompt" });
        }
        let comparison = match (content("chosen")?, content("rejected")?) {
            (Some(chosen), Some(rejected)) => {
                Some(Comparison { chosen, rejected, preference: take_preference(object)? })
            }
            (Some(_), None) => return Err(RowProblem::MissingKey { has: "chosen", lacks: "rejected" }),
            (None, Some(_)) => return Err(RowProblem::MissingKey { has: "rejected", lacks: "chosen" }),
            (None, None) => None,
        };
        Ok(Self { prompt, completion, messages, text, comparison })
    }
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
