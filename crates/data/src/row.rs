//! A row of a data file, and what it offers to each purpose.

use std::borrow::Cow;
use std::collections::BTreeMap;

use pistar_methods::{Comparison, Preference};
use serde_json::{Map, Value, json};

use crate::json::{find, kind};
use crate::marks;
use crate::ranked::Ranked;
use crate::shape::Fields;
use crate::{ChatExtras, Content, Error, Exchange, Message, Purpose, Result, RowProblem, Source};

/// Published data sets often hold several shapes in one row, so the purpose decides which is read.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    source: Source,
    fields: Fields,
    columns: Map<String, Value>,
    /// See [`Self::columns_for_rewards`]. It is JSON text to save memory, and absent where `columns` has them all.
    given_columns: Option<Box<str>>,
}

fn is_for_rewards(column: &str) -> bool {
    ["prompt", "completion"].iter().all(|name| !column.trim().eq_ignore_ascii_case(name))
}

impl Row {
    pub fn from_json(value: Value, source: Source) -> Result<Self> {
        let Value::Object(mut columns) = value else {
            return Err(source.error(RowProblem::NotAnObject { found: kind(&value) }));
        };
        let given: BTreeMap<_, _> = columns.iter().filter(|(name, _)| is_for_rewards(name)).collect();
        let given_count = given.len();
        let given = serde_json::to_string(&given).expect("JSON values can be written");
        let fields = Fields::take_from(&mut columns).map_err(|problem| source.error(problem))?;
        let given_columns = (columns.len() < given_count).then(|| given.into());
        Ok(Self { source, fields, columns, given_columns })
    }

    pub fn from_prompt(prompt: Content, source: Source) -> Self {
        Self {
            source,
            fields: Fields { prompt: Some(prompt), ..Fields::default() },
            columns: Map::new(),
            given_columns: None,
        }
    }

    /// A line of a text file has no key to say what it is, so it serves as a text or as a prompt.
    pub(crate) fn from_line(line: &str, source: Source) -> Self {
        let mut row = Self::from_prompt(Content::Text(line.into()), source);
        row.fields.text = row.fields.prompt.clone();
        row
    }

    /// A chat's own system turn is left as it is.
    pub(crate) fn add_system(&mut self, text: &str) {
        let is_line = self.fields.text.is_some() && self.fields.text == self.fields.prompt;
        self.fields.add_system(text);
        // A line of a text file now serves as a prompt only, so that it is never trained on without that turn.
        if is_line {
            self.fields.text = None;
        }
    }

    /// Gives the chat template those that the row doesn't set itself.
    pub(crate) fn add_template_variables(&mut self, variables: &Map<String, Value>) {
        for (name, value) in variables {
            self.fields.extras.variables.get_or_insert_default().entry(name).or_insert_with(|| value.clone());
        }
    }

    /// The row with another prompt, and with these schemas as its tools. It keeps its columns, and has no responses.
    pub fn asking(&self, prompt: Vec<Message>, tools: Vec<Value>) -> Self {
        let extras = ChatExtras { tools, ..self.extras().clone() };
        let fields = Fields { prompt: Some(Content::Chat(prompt)), extras, ..Fields::default() };
        Self { fields, ..self.clone() }
    }

    /// Their JSON schemas.
    pub fn tools(&self) -> &[Value] {
        &self.extras().tools
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Every column but `prompt` and `completion`, as it was given. TRL passes these to a reward function.
    pub fn columns_for_rewards(&self) -> Cow<'_, Map<String, Value>> {
        let given = self.given_columns.as_ref().and_then(|text| serde_json::from_str(text).ok());
        given.map_or(Cow::Borrowed(&self.columns), Cow::Owned)
    }

    /// Stands for the row in the fingerprint of data that can't be read twice. Runs store that fingerprint, so this
    /// text must not change when a field is added.
    pub fn fingerprint_text(&self) -> String {
        let Self { source, fields, columns, .. } = self;
        let Fields { prompt, completion, messages, text, comparison, extras, was_text, .. } = fields;
        format!(
            "Row {{ source: {source:?}, fields: Fields {{ prompt: {prompt:?}, completion: {completion:?}, \
             messages: {messages:?}, text: {text:?}, comparison: {comparison:?}, extras: {extras:?}, \
             was_text: {was_text} }}, columns: {columns:?} }}"
        )
    }

    /// The columns that belong to no shape, such as `answer`.
    pub fn columns(&self) -> &Map<String, Value> {
        &self.columns
    }

    /// Adds each of those columns to `row`, unless it has one of that name.
    pub fn add_columns_to(&self, row: &mut Value) {
        let Value::Object(row) = row else { return };
        for (name, value) in &self.columns {
            row.entry(name).or_insert_with(|| value.clone());
        }
    }

    /// One of those columns, in any letter case. A dot goes into an object.
    pub fn column(&self, path: &str) -> Option<&Value> {
        find(&self.columns, path)
    }

    /// Writes the chats that were made from text as transcripts, which suit any model.
    pub fn keep_as_text(&mut self) {
        self.fields.flatten();
    }

    pub(crate) fn extras(&self) -> &ChatExtras {
        &self.fields.extras
    }

    /// Whether the row has a `system` column that couldn't become a turn.
    pub(crate) fn ignores_system(&self) -> bool {
        self.fields.ignores_system
    }

    /// The responses that the row compares, or else the demonstration.
    pub fn exchanges(&self) -> Result<Vec<Exchange>> {
        if self.compares() { Ok(self.ranking()?.0) } else { Ok(vec![self.demonstration()?]) }
    }

    /// The row's prompt with another response.
    pub fn answered(&self, response: &str) -> Result<Exchange> {
        Ok(Exchange::new(Some(&self.prompt()?), &Content::Text(response.into())))
    }

    pub fn is_pair(&self) -> bool {
        self.fields.comparison.is_some()
    }

    /// Whether it is a pair or a ranking.
    pub fn compares(&self) -> bool {
        self.is_pair() || self.fields.ranked.is_some()
    }

    pub fn prompt(&self) -> Result<Content> {
        let Fields { prompt, completion, messages, comparison, ranked, text, .. } = &self.fields;
        let chosen = comparison
            .as_ref()
            .map(|pair| &pair.chosen)
            .or(ranked.as_ref().map(|ranked| &ranked.responses[0]));
        let chat = [messages, text].into_iter().flatten().find(|whole| whole.is_chat());
        let exchange = match (prompt, completion, chosen, chat) {
            (Some(prompt @ Content::Chat(_)), ..) => return Ok(prompt.clone()),
            (Some(prompt), Some(completion), ..) => Exchange::new(Some(prompt), completion),
            (Some(_), _, Some(_), _) | (_, _, Some(Content::Chat(_)), _) => self.ranking()?.0.swap_remove(0),
            (.., Some(chat)) => Exchange::new(None, chat),
            (Some(prompt), ..) => return Ok(prompt.clone()),
            (None, ..) => return Err(self.wrong_shape(Purpose::Prompt)),
        };
        Ok(exchange.prompt())
    }

    /// A `prompt` + `completion` row that answers this row's prompt, in the prompt's form.
    pub fn with_completion(&self, completion: &str) -> Result<Value> {
        Ok(self.with_extras(match self.prompt()? {
            prompt @ Content::Text(_) => json!({"prompt": prompt, "completion": completion}),
            prompt => json!({"prompt": prompt, "completion": [Message::assistant(completion)]}),
        }))
    }

    /// A `prompt` + `chosen` + `rejected` row of two exchanges that answer this row's prompt.
    pub fn with_pair(&self, [chosen, rejected]: [&Exchange; 2]) -> Value {
        self.with_extras(
            json!({"prompt": chosen.prompt(), "chosen": chosen.rest(), "rejected": rejected.rest()}),
        )
    }

    /// Adds what the chat template reads besides the turns.
    pub fn with_extras(&self, mut row: Value) -> Value {
        let ChatExtras { tools, variables } = self.extras();
        if !tools.is_empty() {
            row["tools"] = json!(tools);
        }
        if let Some(variables) = variables {
            row["chat_template_kwargs"] = json!(variables);
        }
        row
    }

    pub(crate) fn demonstration(&self) -> Result<Exchange> {
        let Fields { prompt, completion, messages, text, .. } = &self.fields;
        let mut exchange = match (completion, messages.as_ref().or(text.as_ref())) {
            (Some(completion), _) => Exchange::new(prompt.as_ref(), completion),
            (None, Some(whole)) => Exchange::new(None, whole),
            (None, None) => return Err(self.wrong_shape(Purpose::Demonstration)),
        };
        if let Exchange::Chat { messages, .. } = &mut exchange {
            marks::apply_loss_mask(&self.columns, messages).map_err(|problem| self.source.error(problem))?;
        }
        Ok(exchange)
    }

    /// The responses of a pair or a ranking, and which of them are preferred. A pair's chosen side comes first.
    pub fn ranking(&self) -> Result<(Vec<Exchange>, Vec<Comparison>)> {
        let (responses, comparisons) = match (&self.fields.comparison, &self.fields.ranked) {
            (Some(pair), _) => {
                (vec![&pair.chosen, &pair.rejected], vec![Comparison::of_pair(pair.preference)])
            }
            (None, Some(ranked)) => (Vec::from_iter(&ranked.responses), ranked.comparisons.clone()),
            (None, None) => {
                let problem =
                    Ranked::from_columns(&self.columns).err().filter(|_| self.fields.has_only_a_prompt());
                return Err(problem
                    .map_or_else(|| self.wrong_shape(Purpose::Pair), |problem| self.source.error(problem)));
            }
        };
        let exchanges = Exchange::alternatives(self.fields.prompt.as_ref(), &responses);
        Ok((exchanges.map_err(|problem| self.source.error(problem))?, comparisons))
    }

    /// Each response with whether it is good: one with its `label`, or a pair's two sides. A tie has none.
    pub(crate) fn rated(&self) -> Result<Vec<(Exchange, bool)>> {
        if self.is_pair() {
            let (sides, comparisons) = self.ranking()?;
            let is_tie = comparisons[0].preference == Preference::Tie;
            return Ok(sides.into_iter().zip([true, false]).filter(|_| !is_tie).collect());
        }
        let label = marks::is_desirable(&self.columns).map_err(|problem| self.source.error(problem))?;
        let Fields { completion, messages, text, .. } = &self.fields;
        match label.filter(|_| completion.is_some() || messages.is_some() || text.is_some()) {
            Some(is_desirable) => Ok(vec![(self.demonstration()?, is_desirable)]),
            None => Err(self.wrong_shape(Purpose::Rated)),
        }
    }

    fn wrong_shape(&self, purpose: Purpose) -> Error {
        let Fields { prompt, completion, messages, text, comparison, .. } = &self.fields;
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
