//! The interpreter that has a run's tools and environments, and the requests that `_tool_calls.py` answers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use pistar_data::ToolCall;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::config::{RewardSettings, ToolSettings};
use crate::python::{PythonLink, PythonSource, PythonWorkers};
use crate::source::Scope;

/// Where the settings' tools and environment are to be found.
pub struct ToolSources<'a> {
    /// The calling program's own interpreter, if it has them.
    pub supplied: Option<&'a PythonLink>,
    pub workers: &'a mut PythonWorkers,
    pub python: &'a Path,
    /// How long the worker may take over a request, at the least.
    pub timeout: Duration,
    /// The setting `reward`. A file's rewards are not among its tools.
    pub rewards: &'a [String],
    pub scope: &'a Scope,
}

impl<'a> ToolSources<'a> {
    /// Files and modules, run as these rewards' are.
    pub fn beside(rewards: &'a RewardSettings, workers: &'a mut PythonWorkers, scope: &'a Scope) -> Self {
        let timeout = Duration::from_secs(rewards.reward_timeout.get().into());
        Self {
            supplied: None,
            workers,
            python: &rewards.interpreter.python,
            timeout,
            rewards: &rewards.reward,
            scope,
        }
    }
}

/// What the episodes of one environment have.
#[derive(Deserialize)]
pub(super) struct Kind {
    /// JSON schemas.
    pub tools: Vec<Value>,
    /// Whether it answers a turn that calls no tool.
    pub answers: bool,
    /// The name of its class, if it gives a reward.
    pub reward: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CallOutcome {
    Result(String),
    Error(String),
}

pub(super) struct Toolbox {
    link: PythonLink,
    /// By the name that a row gives. Where rows have no choice, the only one's name is empty.
    pub kinds: BTreeMap<String, Kind>,
    pub files: Vec<(&'static str, PathBuf)>,
    /// What its errors are of.
    title: String,
}

impl Toolbox {
    pub fn open(settings: &ToolSettings, sources: ToolSources) -> Result<Self> {
        let title = match &settings.environment {
            Some(name) => format!("the environment {name}"),
            None => format!("the tools in {}", settings.tools.join(", ")),
        };
        let (link, files) = match sources.supplied {
            Some(link) => (link.clone(), Vec::new()),
            None => start_worker(settings, sources, &title)?,
        };
        let mut toolbox = Self { link, kinds: BTreeMap::new(), files, title };
        toolbox.kinds = toolbox.ask("describe", json!({"seconds": settings.tool_timeout}))?;
        ensure!(!toolbox.kinds.is_empty(), "{} is an empty dict\nhint: give it a class", toolbox.title);
        Ok(toolbox)
    }

    /// Resets an environment for each kind and row, and gives what each adds to its prompt.
    pub fn begin(&self, episodes: Vec<(String, Map<String, Value>)>) -> Result<Vec<Option<String>>> {
        self.ask("begin", json!({"episodes": episodes}))
    }

    pub fn start_calls(&self, episode: usize, calls: &[ToolCall]) -> Result<()> {
        self.ask("call", json!({"episode": episode, "calls": calls}))
    }

    /// Waits for the calls.
    pub fn outcomes(&self, episode: usize) -> Result<Vec<CallOutcome>> {
        self.ask("results", json!({"episode": episode}))
    }

    pub fn start_answer(&self, episode: usize, text: &str) -> Result<()> {
        self.ask("say", json!({"episode": episode, "text": text}))
    }

    /// Waits for the environment's answer. `None` ends the episode.
    pub fn answer(&self, episode: usize) -> Result<Option<String>> {
        self.ask("reply", json!({"episode": episode}))
    }

    /// For each episode, as text.
    pub fn rewards(&self) -> Result<Vec<Option<String>>> {
        self.ask("rewards", json!({}))
    }

    fn ask<T: DeserializeOwned>(&self, action: &str, arguments: Value) -> Result<T> {
        let answer = self.link.exchange(json!({"action": action, "arguments": arguments}));
        Ok(serde_json::from_value(answer.with_context(|| self.title.clone())?["value"].take())?)
    }
}

type Files = Vec<(&'static str, PathBuf)>;

/// One worker imports them all. It is the environment's, if there is one.
fn start_worker(settings: &ToolSettings, sources: ToolSources, title: &str) -> Result<(PythonLink, Files)> {
    let base = &sources.scope.base;
    let mut named = Vec::new();
    if let Some(name) = &settings.environment {
        let (source, class) = PythonSource::in_name(name, base).with_context(|| {
            format!("[[environment]] is `{name}`, which names no class\nhint: write it as FILE.py:CLASS")
        })?;
        named.push(("environment", source, Some(class)));
    }
    for name in &settings.tools {
        named.push(match PythonSource::in_name(name, base) {
            Some((source, function)) => ("tools", source, Some(function)),
            None if name.ends_with(".py") => ("tools", PythonSource::File(base.join(name)), None),
            None => bail!("[[tools]] has `{name}`\nhint: give FILE.py, FILE.py:FUNCTION or MODULE:FUNCTION"),
        });
    }

    let rewards = Vec::from_iter(sources.rewards.iter().filter_map(|name| PythonSource::in_name(name, base)));
    let mut request = json!({"tools": [], "environment": null});
    let mut tools = Vec::new();
    for (setting, source, member) in &named {
        let canonical = source.canonical(setting)?;
        let is_here = |other: &PythonSource| other.canonical("reward").is_ok_and(|other| other == canonical);
        let own_rewards =
            Vec::from_iter(rewards.iter().filter(|(other, _)| is_here(other)).map(|(_, name)| name));
        match *setting {
            "environment" => request["environment"] = json!([source.argument().to_string_lossy(), member]),
            _ => tools.push(json!([source.argument().to_string_lossy(), member, own_rewards])),
        }
    }
    request["tools"] = tools.into();

    // The worker gives up on a call by itself, and must be left the time to say so.
    let timeout = sources.timeout.max(2 * Duration::from_secs(settings.tool_timeout.get().into()));
    let (setting, first, _) = &named[0];
    let link = sources.workers.worker_for(first, setting, sources.python, timeout)?;
    link.exchange(request).with_context(|| title.to_owned())?;
    let files = named.iter().filter_map(|(setting, source, _)| Some((*setting, source.file()?.into())));
    Ok((link, files.collect()))
}
