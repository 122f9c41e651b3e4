//! The public Rust API: a thin client of the core.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use pistar_train::Job;
use pistar_train::config::Keys;
use pistar_train::folder::{Log, Logs};
use pistar_train::reward::{Completion, RewardContext, RewardFunction, SuppliedRewards};
use pistar_train::session::Runtime;
use pistar_train::stage::Method;
use serde_json::Value;

use crate::launcher::LAUNCH;
use crate::observers::on_terminal;
use crate::terminal::with_flags;
use crate::training::train;

/// One run of a method, with the settings of its command. Progress goes to stderr.
#[derive(Clone)]
pub struct Stage {
    method: Method,
    settings: Keys,
    rewards: SuppliedRewards,
}

impl Stage {
    /// A stage with every setting at its default. `model`, `data` and `output` have none.
    pub fn new(method: Method) -> Self {
        Self { method, settings: Keys::default(), rewards: SuppliedRewards::new() }
    }

    /// Gives a setting by its key in a config file. Giving it again adds a value, for those that take several.
    /// Keys and values are checked by [`run`](Self::run).
    #[must_use]
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.add(key, [value.to_string()]);
        self
    }

    /// Adds a reward, which is logged under `name` where there are several. A value that is not finite stops the run.
    ///
    /// A run that is resumed knows the reward only by its name.
    #[must_use]
    pub fn reward(mut self, name: &str, reward: impl Fn(&Response) -> f64 + Send + Sync + 'static) -> Self {
        let key = format!("rust:{name}");
        self.rewards.insert(key.clone(), Arc::new(Closure { name: name.into(), reward }));
        self.set("reward", key)
    }

    /// Trains in this process, and writes the run's folder.
    pub fn run(self) -> Result<Finished, Error> {
        self.train().map_err(Error)
    }

    fn train(self) -> anyhow::Result<Finished> {
        let mut job = Job::new(self.method);
        job.settings.set_all(&self.settings)?;
        job.rewards = self.rewards;
        ensure!(
            job.gpus().is_none() && LAUNCH.is_none(),
            "the library trains in one process\nhint: use the pistar command for several"
        );
        let observers = on_terminal();
        let prepared = job.prepare(&Runtime::default(), &observers)?;
        let folder = prepared.common().files.output.clone();
        train(prepared, &observers)?;
        Ok(Finished { folder })
    }
}

struct Closure<F> {
    name: String,
    reward: F,
}

impl<F: Fn(&Response) -> f64 + Send + Sync> RewardFunction for Closure<F> {
    fn score(&self, completions: &[Completion], _: &mut RewardContext) -> anyhow::Result<Vec<Option<f64>>> {
        Ok(completions.iter().map(|completion| Some((self.reward)(&Response(completion)))).collect())
    }

    fn label(&self) -> String {
        self.name.clone()
    }
}

/// A sampled response, as a reward sees it.
pub struct Response<'a>(&'a Completion<'a>);

impl Response<'_> {
    /// The prompt as the policy read it, through its chat template if it has one.
    pub fn prompt(&self) -> &str {
        self.0.policy_view.as_ref().map_or("", |view| &view.prompt)
    }

    /// The response's text, without its end token.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// The response's tokens, with its end token if it has one.
    pub fn token_ids(&self) -> &[u32] {
        self.0.policy_view.as_ref().map_or(&[], |view| &view.response)
    }

    /// Another column of the prompt's row: a string as it is, and anything else as JSON.
    pub fn column(&self, name: &str) -> Option<String> {
        self.0.row.column(name).map(|value| value.as_str().map_or_else(|| value.to_string(), String::from))
    }
}

/// A run that has ended well.
#[derive(Clone, Debug)]
pub struct Finished {
    folder: PathBuf,
}

impl Finished {
    /// The run's folder, which is a Hugging Face model or adapter.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Each step's metrics by name, from `metrics.jsonl`.
    pub fn metrics(&self) -> Vec<BTreeMap<String, f64>> {
        let numbers = |line: BTreeMap<String, Value>| {
            line.into_iter().map(|(name, value)| (name, value.as_f64().unwrap_or(f64::NAN))).collect()
        };
        Logs(self.folder.clone()).read(Log::Metrics).map(numbers).collect()
    }
}

/// What the command would have printed: the cause, and a hint.
pub struct Error(anyhow::Error);

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&with_flags(format_args!("{:#}", self.0)))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}
