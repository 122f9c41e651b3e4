//! The crate's public face.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use serde_json::Value;

use crate::input::Scope;
use crate::ranks;
use crate::reward::{Attempt, CLOSURE};
use crate::run::{Log, Logs};
use crate::settings::file::{Assignments, Keys};
use crate::stage::{Method, Training};

/// One run of a method, with the settings of its command. Progress goes to stderr.
#[derive(Clone)]
pub struct Stage {
    method: Method,
    settings: Keys,
    scope: Scope,
}

impl Stage {
    /// A stage with every setting at its default. `model`, `data` and `output` have none.
    pub fn new(method: Method) -> Self {
        Self { method, settings: Keys::default(), scope: Scope::default() }
    }

    /// Gives a setting by its key in a config file. Giving it again adds a value, for those that take several.
    /// Keys and values are checked by [`run`](Self::run).
    #[must_use]
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        match self.settings.0.iter_mut().find(|(known, _)| known == key) {
            Some((_, values)) => values.push(value.to_string()),
            None => self.settings.0.push((key.into(), vec![value.to_string()])),
        }
        self
    }

    /// Adds a reward, which is logged under `name` where there are several. A value that is not finite stops the run.
    ///
    /// A run that is resumed knows the reward only by its name.
    #[must_use]
    pub fn reward(mut self, name: &str, reward: impl Fn(&Response) -> f64 + Send + Sync + 'static) -> Self {
        let name = format!("{CLOSURE}{name}");
        self.scope
            .closures
            .insert(name.clone(), Arc::new(move |attempt: &Attempt| reward(&Response(attempt))));
        self.set("reward", name)
    }

    /// Trains in this process, and writes the run's folder.
    pub fn run(self) -> Result<Finished, Error> {
        let run = || {
            let (command, mut values) = (Training::command_for(self.method.name())?, Assignments::default());
            values.set_all(&command, &self.settings)?;
            let training = Training::from_values(command, &values)?;
            ensure!(
                training.common().gpus.is_none() && !ranks::is_one_of_several(),
                "the library trains in one process\nhint: use the pistar command for several"
            );
            let folder = training.common().files.output.clone();
            training.run_in(self.scope).map(|()| Finished { folder })
        };
        run().map_err(Error)
    }
}

/// A sampled response, as a reward sees it.
pub struct Response<'a>(&'a Attempt<'a>);

impl Response<'_> {
    /// The prompt as the policy read it, through its chat template if it has one.
    pub fn prompt(&self) -> &str {
        self.0.policy_view.as_ref().map_or("", |view| &view.prompt)
    }

    /// The response's text, without its end token.
    pub fn text(&self) -> &str {
        &self.0.completion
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
        write!(formatter, "{:#}", self.0)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}
