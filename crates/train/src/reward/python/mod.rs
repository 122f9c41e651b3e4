//! Reward functions in Python, called as TRL calls them. Each file or module has one worker, which lives as long
//! as the run.

mod group;
mod worker;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use pistar_data::{Content, Message, Row};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::worker::{UNREADABLE, Worker};
use super::completion::Completion;
use super::context::{RewardContext, TrainerState};
use super::function::RewardFunction;

/// The way to an interpreter that has the functions.
pub trait PythonLink: Send {
    /// Takes a request, and gives the answer, both as `_reward_calls.py` has them.
    fn exchange(&mut self, request: Value) -> Result<Value>;
}

/// Where a function is defined.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum PythonSource {
    File(PathBuf),
    /// One that the interpreter can import.
    Module(String),
}

/// The workers that have been started. A file is known by its canonical path.
#[derive(Default)]
pub struct PythonFiles(BTreeMap<PythonSource, Arc<Mutex<Worker>>>);

pub struct PythonFunction {
    file: Option<PathBuf>,
    /// What the interpreter knows it by.
    key: String,
    label: String,
    link: Arc<Mutex<dyn PythonLink>>,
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

impl PythonSource {
    /// The source and the function of `file.py:function` or `some.module:function`.
    pub fn in_name<'a>(name: &'a str, base: &Path) -> Option<(Self, &'a str)> {
        if let Some((stem, function)) = name.rsplit_once(".py:") {
            return Some((Self::File(base.join(format!("{stem}.py"))), function));
        }
        let (module, function) = name.split_once(':')?;
        let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_');
        let is_import = module != "stage" && module.split('.').chain([function]).all(is_word);
        (is_import && !base.join(name).exists()).then(|| (Self::Module(module.into()), function))
    }
}

impl PythonFiles {
    /// Returns once the source has been imported.
    pub fn function(
        &mut self,
        python: &Path,
        source: PythonSource,
        name: &str,
        timeout: Duration,
    ) -> Result<PythonFunction> {
        let (argument, file, key) =
            match source {
                PythonSource::Module(ref module) => (PathBuf::from(module), None, source),
                PythonSource::File(file) => {
                    let canonical = file.canonicalize().ok().filter(|path| path.is_file()).with_context(|| {
                    let shown = file.display();
                    format!("there is no file {shown}\nhint: check the path before the colon in [[reward]]")
                })?;
                    (file.clone(), Some(file), PythonSource::File(canonical))
                }
            };
        let worker = match self.0.entry(key) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                place.insert(Arc::new(Mutex::new(Worker::start(python, &argument, timeout)?))).clone()
            }
        };
        // A request with no arguments only imports the function.
        let imported = lock(&worker).exchange(json!({"function": name}));
        imported.with_context(|| format!("the reward {}:{name}", argument.display()))?;
        Ok(PythonFunction { file, ..PythonFunction::new(name, name, worker) })
    }
}

impl PythonLink for Worker {
    fn exchange(&mut self, request: Value) -> Result<Value> {
        self.ask(&request)
    }
}

impl PythonFunction {
    /// It serves one run.
    pub fn new(key: &str, label: &str, link: Arc<Mutex<dyn PythonLink>>) -> Self {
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
        let answer = lock(&self.link).exchange(json!({
            "function": self.key,
            "arguments": self.arguments(completions),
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
        Content::Chat(_) => json!([Message::assistant(&completion.text)]),
    }
}

fn token_ids(completion: &Completion) -> Value {
    json!(completion.policy_view.as_ref().map(|view| &view.response))
}

fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
