//! Reward functions in Python, called as TRL calls them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use pistar_data::{Content, Message, Row};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::completion::Completion;
use super::context::{RewardContext, TrainerState};
use super::function::RewardFunction;
use crate::python::{PythonLink, PythonSource, UNREADABLE};

pub struct PythonFunction {
    file: Option<PathBuf>,
    /// What the interpreter knows it by.
    key: String,
    label: String,
    link: PythonLink,
    /// Those of all rows, so that the arguments don't depend on which rows a batch holds.
    column_names: Mutex<BTreeSet<String>>,
    /// How many lines of the run's history have been sent.
    history_sent: AtomicUsize,
}

#[derive(Deserialize)]
struct Answer {
    /// As text, since JSON has no NaN.
    rewards: Vec<Option<String>>,
    metrics: Vec<(String, f64)>,
    columns: BTreeMap<String, Vec<Value>>,
}

impl PythonFunction {
    /// Returns once the worker has imported the source.
    pub(super) fn import(source: &PythonSource, name: &str, worker: PythonLink) -> Result<Self> {
        // A request with no arguments only imports the function.
        let imported = worker.exchange(json!({"function": name}));
        imported.with_context(|| format!("the reward {}:{name}", source.argument().display()))?;
        Ok(Self { file: source.file().map(PathBuf::from), ..Self::new(name, name, worker) })
    }

    /// It serves one run.
    pub fn new(key: &str, label: &str, link: PythonLink) -> Self {
        Self {
            file: None,
            key: key.into(),
            label: label.into(),
            link,
            column_names: Mutex::default(),
            history_sent: AtomicUsize::new(0),
        }
    }

    fn call(&self, completions: &[Completion], trainer: &TrainerState) -> Result<Answer> {
        let history = &trainer.log_history;
        let known = self.history_sent.swap(history.len(), Ordering::Relaxed).min(history.len());
        let answer = self.link.exchange(json!({
            "function": self.key,
            "arguments": self.arguments(completions),
            "episodes": Option::<Vec<_>>::from_iter(completions.iter().map(|one| Some(one.episode.as_ref()?.number))),
            "trainer_state": trainer,
            "history_start": known,
            "new_history": history[known..],
        }))?;
        Answer::deserialize(answer).ok().context(UNREADABLE)
    }

    /// A list for each argument, with an entry for each completion.
    fn arguments(&self, completions: &[Completion]) -> Map<String, Value> {
        let rows = Vec::from_iter(completions.iter().map(|completion| completion.row.columns_for_rewards()));
        let mut names = lock(&self.column_names).clone();
        names.extend(rows.iter().flat_map(|row| row.keys().cloned()));
        let mut arguments = Map::new();
        for name in names {
            let values = rows.iter().map(|row| json!(row.get(&name))).collect();
            arguments.insert(name, values);
        }

        let each = |value: fn(&Completion) -> Value| Value::from_iter(completions.iter().map(value));
        arguments.insert("prompts".into(), each(|completion| json!(completion.exchange.prompt())));
        arguments.insert("completions".into(), each(in_prompts_form));
        arguments.insert("completion_ids".into(), each(token_ids));
        arguments
    }
}

impl RewardFunction for PythonFunction {
    fn score(&self, completions: &[Completion], context: &mut RewardContext) -> Result<Vec<Option<f64>>> {
        let answer = self.call(completions, context.trainer)?;
        for (name, value) in answer.metrics {
            context.log_metric(name, value);
        }
        for (column, values) in answer.columns {
            context.log_extra(column, values)?;
        }
        answer.rewards.into_iter().map(|value| Ok(value.map(|text| text.parse()).transpose()?)).collect()
    }

    fn label(&self) -> String {
        self.label.clone()
    }

    fn check(&self, row: &Row) -> Result<()> {
        let columns = row.columns_for_rewards();
        lock(&self.column_names).extend(columns.keys().cloned());
        Ok(())
    }

    fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }
}

fn in_prompts_form(completion: &Completion) -> Value {
    match completion.exchange.prompt() {
        Content::Text(_) => json!(completion.text),
        Content::Chat(_) if completion.episode.is_some() => json!(completion.exchange.rest()),
        Content::Chat(_) => json!([Message::assistant(&completion.text)]),
    }
}

fn token_ids(completion: &Completion) -> Value {
    json!(completion.policy_view.as_ref().map(|view| &view.all_tokens))
}

fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
