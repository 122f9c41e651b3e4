//! `pistar run`: stages in order, all checked before the first one starts.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use pistar_model::Head;
use serde::Deserialize;

use crate::input::{Earlier, Scope};
use crate::machine::Device;
use crate::pages::report;
use crate::settings::file::{self, Assignments, Keys};
use crate::stage::{Checked, Job, Training};
use crate::terminal::{note, say};
use crate::{ranks, run};

#[derive(Args)]
pub struct RunRecipe {
    /// A YAML file of `defaults` and `stages`; its paths are relative to it
    #[arg(value_name = "RECIPE.yaml")]
    recipe: PathBuf,
    /// Each stage is written to a folder of its name in here [default: runs/<the recipe's name>]
    #[arg(long, visible_alias = "output-dir", value_name = "DIR")]
    output: Option<PathBuf>,
    /// Train again the stages whose settings or inputs have changed
    #[arg(long)]
    overwrite: bool,
    /// Where to run every stage [default: as the recipe says]
    #[arg(long)]
    device: Option<Device>,
    /// CPU threads for every stage [default: as the recipe says]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<u16>>,
    /// Train every stage on this many of the machine's GPUs [default: 1]
    #[arg(long, alias = "num-processes", value_name = "N")]
    gpus: Option<NonZero<usize>>,
    /// Print the time spent so far in each phase and kernel after each stage
    #[arg(long)]
    profile: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Recipe {
    defaults: Option<Keys>,
    stages: Vec<Keys>,
}

struct NamedStage {
    name: String,
    training: Training,
}

impl RunRecipe {
    pub fn run(self) -> Result<()> {
        ranks::join(self.gpus)?;
        run::handle_signals();
        let recipe = file::read(&self.recipe)?;
        let stages = self.stages(recipe).with_context(|| self.recipe.display().to_string())?;
        let base = self.recipe.parent().unwrap_or(Path::new(""));
        let mut scope = Scope { base: base.into(), ..Scope::default() };

        let mut finished = Vec::new();
        for stage in &stages {
            let pending = self.check(stage, &scope).with_context(|| self.place(stage))?;
            finished.push(pending.is_none());
            scope.stages.insert(stage.name.clone(), pending.unwrap_or_else(|| stage.finished()));
        }

        for (index, stage) in stages.iter().enumerate() {
            // Only now can a finished stage be compared with the inputs that were still to be trained.
            let is_finished = finished[index]
                && (finished[..index].iter().all(|&earlier| earlier)
                    || self.check(stage, &scope).with_context(|| self.place(stage))?.is_none());
            let title = format!("Stage {} of {}: {}", index + 1, stages.len(), stage.name);
            if is_finished {
                say(format_args!("{title} is finished and unchanged, so it is skipped"));
            } else {
                say(format_args!("{}{title}", if index == 0 { "" } else { "\n" }));
                stage.job(&scope).train().with_context(|| self.place(stage))?;
            }
            scope.stages.insert(stage.name.clone(), stage.finished());
        }
        if ranks::follower().is_none() {
            report::write_for_recipe(&self.output(), &stages[0].training.common().files.stages)?;
        }
        note("report", self.output().join(run::REPORT).display());
        Ok(())
    }

    fn output(&self) -> PathBuf {
        self.output
            .clone()
            .unwrap_or_else(|| Path::new("runs").join(self.recipe.file_stem().unwrap_or_default()))
    }

    fn place(&self, stage: &NamedStage) -> String {
        format!("{}: stage {}", self.recipe.display(), stage.name)
    }

    /// Checks the stage's inputs and output. Gives a stand-in for its model if it has to be trained.
    fn check(&self, stage: &NamedStage, scope: &Scope) -> Result<Option<Earlier>> {
        let Checked { is_finished, origin } = stage.job(scope).check()?;
        let head = if matches!(stage.training, Training::Reward(_)) { Head::SCORE } else { Head::Language };
        Ok((!is_finished).then_some(Earlier::Pending { origin, head }))
    }

    fn stages(&self, recipe: Recipe) -> Result<Vec<NamedStage>> {
        ensure!(!recipe.stages.is_empty(), "there are no stages\nhint: list at least one under `stages`");
        let (defaults, methods) = (recipe.defaults.unwrap_or_default(), Training::commands());
        for (key, _) in &defaults.0 {
            if !methods.get_subcommands().any(|method| file::find(method, key).is_some()) {
                return Err(file::unknown(key, "any method", methods.get_subcommands()).context("defaults"));
            }
        }
        let mut stages: Vec<NamedStage> = Vec::new();
        for (mut keys, number) in recipe.stages.into_iter().zip(1..) {
            let Some(method) = keys.take("method") else {
                bail!("stage {number} has no `method`\nhint: add one, such as `method: sft`");
            };
            let name = keys.take("name").unwrap_or_else(|| method.to_lowercase());
            ensure!(
                Path::new(&name).file_name().is_some_and(|file| *file == *name),
                "stage {number} is named `{name}`, which can't be a folder's name\nhint: use a plain word"
            );
            ensure!(
                !stages.iter().any(|stage| stage.name.eq_ignore_ascii_case(&name)),
                "two stages are named {name}\nhint: give one of them a `name` of its own"
            );
            let training = self.settings(&method, &name, &defaults, &keys);
            stages.push(NamedStage { training: training.with_context(|| format!("stage {name}"))?, name });
        }
        let names = Vec::from_iter(stages.iter().map(|stage| stage.name.clone()));
        stages.iter_mut().for_each(|stage| stage.training.common_mut().files.stages = names.clone());
        Ok(stages)
    }

    /// The defaults that the method has, then the stage's own keys, then this command's flags.
    fn settings(&self, method: &str, name: &str, defaults: &Keys, own: &Keys) -> Result<Training> {
        let command = Training::command_for(method)?;
        let defaults = defaults.0.iter().filter(|(key, _)| file::find(&command, key).is_some());
        let mut values = Assignments::default();
        values.set_all(&command, &Keys(defaults.cloned().collect()))?;
        values.set_all(&command, own)?;
        for key in ["output", "overwrite", "gpus"] {
            ensure!(
                values.get(key).is_none(),
                "a recipe can't set `{key}`\nhint: give --{key} to `pistar run`"
            );
        }

        let output = self.output().join(name);
        let flags = [
            ("output", Some(output.to_str().context("the output's path is not UTF-8")?.to_owned())),
            ("device", self.device.and_then(|device| Some(device.to_possible_value()?.get_name().into()))),
            ("threads", self.threads.map(|threads| threads.to_string())),
            ("resume", Some("true".into())),
            ("overwrite", Some(self.overwrite.to_string())),
            ("profile", self.profile.then(|| "true".into())),
        ];
        let flags = flags.into_iter().filter_map(|(key, value)| Some((key.into(), vec![value?])));
        values.set_all(&command, &Keys(flags.collect()))?;

        let training = Training::from_values(command, &values)?;
        training.keeping_batch()?.resolve()?;
        Ok(training)
    }
}

impl NamedStage {
    fn folder(&self) -> &Path {
        &self.training.common().files.output
    }

    fn finished(&self) -> Earlier {
        Earlier::Finished(self.folder().into())
    }

    fn job(&self, scope: &Scope) -> Job {
        Job { training: self.training.clone(), scope: scope.clone() }
    }
}
