//! `pistar run`: stages in order, all checked before the first one starts.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use pistar_train::config::file as config_file;
use pistar_train::config::{Device, Keys, Problems, ToValue, Values, unknown_key};
use pistar_train::folder::layout::REPORT;
use pistar_train::session::Runtime;
use pistar_train::source::{EarlierStage, Scope};
use pistar_train::stage::{definitions, method_named};
use pistar_train::{Job, settings};
use serde::Deserialize;

use crate::flags::Group;
use crate::observers::{self, Reports, signals};
use crate::pages::report;
use crate::terminal::{note, say};
use crate::{launcher, ranks, training};

#[derive(Args)]
pub struct RunRecipe {
    /// A YAML file of `defaults` and `stages`; its paths are relative to it
    #[arg(value_name = "RECIPE.yaml")]
    recipe: PathBuf,
    #[command(flatten)]
    options: Group<Options>,
}

settings! {
    struct Options {
        /// Each stage is written to a folder of its name in here
        #[setting(alias("output_dir"), placeholder("DIR"), otherwise("runs/<the recipe's name>"))]
        output: Option<PathBuf>,
        /// Train again the stages whose settings or inputs have changed
        overwrite: bool,
        /// Where to run every stage
        #[setting(otherwise("as the recipe says"))]
        device: Option<Device>,
        /// CPU threads for every stage
        #[setting(otherwise("as the recipe says"))]
        threads: Option<NonZero<u16>>,
        /// Train every stage on this many of the machine's GPUs
        #[setting(hidden_alias("num_processes"), otherwise("1"))]
        gpus: Option<NonZero<usize>>,
        /// Print the time spent so far in each phase and kernel after each stage
        profile: bool,
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Recipe {
    defaults: Option<Values>,
    stages: Vec<Values>,
}

struct NamedStage {
    name: String,
    job: Job,
}

impl RunRecipe {
    pub fn run(self) -> Result<()> {
        ranks::with_all(self.options.0.gpus, |runtime| {
            signals::install();
            let recipe = config_file::read(&self.recipe)?;
            let mut stages = self.stages(recipe).with_context(|| self.recipe.display().to_string())?;
            let finished = self.check_all(&mut stages, runtime)?;
            self.train_all(stages, &finished, runtime)
        })
    }

    /// Checks each stage against stand-ins for the models that are yet to be trained, and says which are finished.
    fn check_all(&self, stages: &mut [NamedStage], runtime: &Runtime) -> Result<Vec<bool>> {
        let observers = observers::on_terminal();
        let mut scope = self.scope();
        let mut finished = Vec::new();
        for NamedStage { name, job } in stages {
            job.scope = scope.clone();
            let prepared = job.prepare(runtime, &observers).with_context(|| self.place(name))?;
            let model = if prepared.is_finished() {
                EarlierStage::Finished(self.output().join(&name))
            } else {
                prepared.check_memory().with_context(|| self.place(name))?;
                prepared.stand_in()
            };
            scope.stages.insert(name.clone(), model);
            finished.push(prepared.is_finished());
        }
        Ok(finished)
    }

    fn train_all(&self, stages: Vec<NamedStage>, finished: &[bool], runtime: &Runtime) -> Result<()> {
        let names: Vec<String> = stages.iter().map(|stage| stage.name.clone()).collect();
        let mut scope = self.scope();
        for (index, NamedStage { name, mut job }) in stages.into_iter().enumerate() {
            let observers = observers::on_terminal();
            job.scope = scope.clone();
            // After a stage has been trained, only its real model can show whether a later one is still finished.
            let is_settled = finished[..=index].iter().all(|&is_finished| is_finished);
            let prepared = (!is_settled).then(|| job.prepare(runtime, &observers)).transpose();
            let title = format!("Stage {} of {}: {name}", index + 1, names.len());
            match prepared.with_context(|| self.place(&name))?.filter(|prepared| !prepared.is_finished()) {
                None => say(format_args!("{title} is finished and unchanged, so it is skipped")),
                Some(prepared) => {
                    say(format_args!("{}{title}", if index == 0 { "" } else { "\n" }));
                    let _held = signals::hold(&observers);
                    let reports = Reports::in_recipe(names.clone());
                    training::train(prepared, &observers, reports).with_context(|| self.place(&name))?;
                }
            }
            scope.stages.insert(name.clone(), EarlierStage::Finished(self.output().join(name)));
        }
        if launcher::follower().is_none() {
            report::write_for_recipe(&self.output(), &names)?;
        }
        note("report", self.output().join(REPORT).display());
        Ok(())
    }

    fn output(&self) -> PathBuf {
        let usual = || Path::new("runs").join(self.recipe.file_stem().unwrap_or_default());
        self.options.0.output.clone().unwrap_or_else(usual)
    }

    fn scope(&self) -> Scope {
        Scope { base: self.recipe.parent().unwrap_or(Path::new("")).into(), ..Scope::default() }
    }

    fn place(&self, stage: &str) -> String {
        format!("{}: stage {stage}", self.recipe.display())
    }

    fn stages(&self, recipe: Values) -> Result<Vec<NamedStage>> {
        let remedy = "give `stages` a list, with each stage's settings as `name: value`";
        let recipe = Recipe::deserialize(recipe).map_err(|cause| anyhow!("{cause}\nhint: {remedy}"))?;
        ensure!(!recipe.stages.is_empty(), "there are no stages\nhint: list at least one under `stages`");
        let defaults = Keys::from(recipe.defaults.unwrap_or_default());
        let schemas: Vec<_> = definitions().map(|method| method.schema()).collect();
        let mut problems = Problems::default();
        for (key, _) in &defaults.0 {
            if schemas.iter().all(|schema| schema.find(key).is_none()) {
                problems.add(unknown_key(key, "any method", &schemas));
            }
        }
        problems.into_result().context("defaults")?;
        let mut stages: Vec<NamedStage> = Vec::new();
        for (mut keys, number) in recipe.stages.into_iter().map(Keys::from).zip(1..) {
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
            let job = self.job(&method, &name, &defaults, &keys).with_context(|| format!("stage {name}"))?;
            stages.push(NamedStage { name, job });
        }
        Ok(stages)
    }

    /// With the defaults that the method has, then the stage's own keys, then this command's flags.
    fn job(&self, method: &str, name: &str, defaults: &Keys, own: &Keys) -> Result<Job> {
        let mut job = Job::new(method_named(method)?);
        job.omitted_means_default = true;
        let settings = &mut job.settings;
        let defaults = defaults.0.iter().filter(|(key, _)| settings.schema().find(key).is_some());
        settings.set_all(&Keys(defaults.cloned().collect()))?;
        settings.set_all(own)?;
        for key in ["output", "overwrite", "gpus"] {
            ensure!(
                settings.get(key).is_none(),
                "a recipe can't set `{key}`\nhint: give --{key} to `pistar run`"
            );
        }

        let options = &self.options.0;
        settings
            .set("output", self.output().join(name).to_str().context("the output's path is not UTF-8")?)?;
        settings.set("resume", true)?;
        settings.set("overwrite", options.overwrite)?;
        if let Some(device) = options.device.to_value().as_str() {
            settings.set("device", device)?;
        }
        if let Some(threads) = options.threads {
            settings.set("threads", threads)?;
        }
        if options.profile {
            settings.set("profile", true)?;
        }
        Ok(job)
    }
}
