//! What the methods that are rewarded for their samples have in common: prompts, rewards, and perhaps tools.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use pistar_methods::Sampling;

use super::inputs::Inputs;
use crate::config::Objective;
use crate::disk::fingerprint;
use crate::environment::{ChatEnvironment, ToolSources};
use crate::python::PythonWorkers;
use crate::reward::{RewardSet, RewardSources};
use crate::source::{ModelFiles, Prompts};

pub struct Task {
    pub model: Arc<ModelFiles>,
    pub prompts: Prompts,
    pub environment: Option<ChatEnvironment>,
    pub rewards: RewardSet,
}

impl Inputs<'_> {
    pub fn task(&mut self, objective: &Objective, sampling: Sampling) -> Result<Task> {
        let (model, mut prompts) = self.policy_and_prompts(sampling)?;
        let workers = &mut PythonWorkers::default();
        let sources = ToolSources {
            supplied: self.supplied_tools,
            ..ToolSources::beside(&objective.rewards, workers, self.scope)
        };
        let environment = ChatEnvironment::open(&objective.turns, sources, &model)?;
        if let Some(environment) = &environment {
            ensure!(
                self.files.sampled.max_prompt_length.is_none(),
                "[[max_prompt_length]] would cut the list of tools out of a prompt\nhint: leave it out; [[max_length]] drops long prompts"
            );
            environment.adapt(&mut prompts, sampling)?;
            self.record_environment(objective, environment)?;
        }
        let sources =
            RewardSources { supplied: self.supplied_rewards, workers, environment: environment.as_ref() };
        let rewards = self.rewards(&objective.rewards, sources, &prompts)?;
        Ok(Task { model, prompts, environment, rewards })
    }

    fn record_environment(&mut self, objective: &Objective, environment: &ChatEnvironment) -> Result<()> {
        if let Some(name) = &objective.turns.environment {
            self.note("turns", format!("with the environment {name}"));
        }
        let names = environment.tool_names();
        if !names.is_empty() {
            self.note("tools", names.join(", "));
        }
        let mut files: BTreeMap<&str, Vec<PathBuf>> = BTreeMap::new();
        for (setting, file) in environment.files() {
            files.entry(setting).or_default().push(file.clone());
        }
        // A file may move, so long as the run takes the same things from it.
        let class = objective.turns.environment.as_deref().and_then(|name| name.rsplit(':').next());
        let members = format!("{}:{}", class.unwrap_or_default(), names.join(","));
        for (setting, files) in files {
            self.summary.fingerprints.insert(setting.into(), format!("{}:{members}", fingerprint(&files)?));
        }
        Ok(())
    }
}
