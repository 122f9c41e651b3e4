//! Reward functions in Python, called as TRL calls them. Each file has one worker, which lives as long as the run.

mod group;
mod worker;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use pistar_data::{Content, Message, Row};
use serde_json::{Map, Value, json};

use self::worker::Worker;
use super::completion::Completion;
use super::context::RewardContext;
use super::function::RewardFunction;

/// The files that have been imported, by their canonical paths.
#[derive(Default)]
pub struct PythonFiles(BTreeMap<PathBuf, Arc<Mutex<Worker>>>);

pub struct PythonFunction {
    file: PathBuf,
    name: String,
    worker: Arc<Mutex<Worker>>,
    /// Those of all rows, so that the arguments don't depend on which rows a batch holds.
    column_names: Mutex<BTreeSet<String>>,
}

impl PythonFiles {
    /// Returns once the file has been imported.
    pub fn function(
        &mut self,
        python: &Path,
        file: &Path,
        name: &str,
        timeout: Duration,
    ) -> Result<PythonFunction> {
        let shown = file.display();
        let canonical = file.canonicalize().ok().filter(|path| path.is_file()).with_context(|| {
            format!("there is no file {shown}\nhint: check the path before the colon in [[reward]]")
        })?;
        let worker = match self.0.entry(canonical) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                place.insert(Arc::new(Mutex::new(Worker::start(python, file, timeout)?))).clone()
            }
        };
        lock(&worker).require(name).with_context(|| format!("the reward {shown}:{name}"))?;
        Ok(PythonFunction { file: file.into(), name: name.into(), worker, column_names: Mutex::default() })
    }
}

impl PythonFunction {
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
        let answer = lock(&self.worker).call(&self.name, self.arguments(completions), context.trainer)?;
        for (name, value) in answer.metrics {
            context.log_metric(name, value);
        }
        for (column, values) in answer.columns {
            context.log_extra(column, values)?;
        }
        answer.rewards.into_iter().map(|value| Ok(value.map(|text| text.parse()).transpose()?)).collect()
    }

    fn label(&self) -> String {
        self.name.clone()
    }

    fn check(&self, row: &Row) -> Result<()> {
        let columns = row.columns_for_rewards();
        lock(&self.column_names).extend(columns.keys().cloned());
        Ok(())
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.file)
    }
}

fn in_prompts_form(completion: &Completion) -> Value {
    match completion.exchange.prompt() {
        Content::Text(_) => json!(completion.text),
        Content::Chat(_) => json!([Message::assistant(&completion.text)]),
    }
}

fn token_ids(completion: &Completion) -> Value {
    json!(completion.policy_view.as_ref().map(|view| &view.response))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
