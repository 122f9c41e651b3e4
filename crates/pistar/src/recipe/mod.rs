//! `pistar run`: stages in order, all checked before the first one starts.

mod command_stage;
mod commands;
mod inputs;
mod method;
mod outline;
mod progress;
mod stage;

use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use pistar_train::config::file as config_file;
use pistar_train::config::{Device, ToValue};
use pistar_train::folder::layout::REPORT;
use pistar_train::ranks::fail_together;
use pistar_train::session::Runtime;
use pistar_train::source::Scope;
use pistar_train::{Job, settings};

use self::command_stage::CommandStage;
use self::method::StageMethod;
use self::outline::{Outline, PlannedStage};
use self::progress::Progress;
use self::stage::{Stage, Work};
use crate::flags::Group;
use crate::manifest::Manifest;
use crate::observers::signals;
use crate::ranks;
use crate::terminal::{note, say};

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
        /// Run again the stages whose settings or inputs have changed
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

impl RunRecipe {
    pub fn run(self) -> Result<()> {
        ranks::with_all(self.options.0.gpus, |runtime| {
            signals::install();
            let outline = Outline::of(config_file::read(&self.recipe)?);
            let Outline { stages, warnings, .. } =
                outline.with_context(|| self.recipe.display().to_string())?;
            warnings.iter().for_each(|warning| note("warning", warning));
            let manifest = Manifest::new(stages.iter().map(|stage| stage.listed.clone()).collect(), warnings);
            let mut stages = stages.into_iter().map(|stage| self.stage(stage)).collect::<Result<Vec<_>>>()?;

            let mut scope =
                Scope { base: self.recipe.parent().unwrap_or(Path::new("")).into(), ..Scope::default() };
            let settled = self.check_all(&mut stages, &mut scope, runtime)?;
            // No rank may still be checking when the first begins to write.
            fail_together(runtime.ranks(), Manifest::check_replaceable(&self.output()))?;
            let mut progress = fail_together(runtime.ranks(), Progress::begin(&self.output(), manifest))?;
            let outcome = self.run_all(stages, settled, scope, &mut progress, runtime);
            progress.end(outcome)?;
            note("report", self.output().join(REPORT).display());
            Ok(())
        })
    }

    /// Checks each stage against stand-ins for what earlier ones are yet to make. Gives the number at the start that
    /// are finished. After those, only a stage's real inputs can show whether it still is.
    fn check_all(&self, stages: &mut [Stage], scope: &mut Scope, runtime: &Runtime) -> Result<usize> {
        let mut finished = Vec::new();
        for stage in stages {
            finished.push(stage.check(scope, runtime).with_context(|| self.place(&stage.name))?);
        }
        Ok(finished.into_iter().take_while(|&is_finished| is_finished).count())
    }

    fn run_all(
        &self,
        stages: Vec<Stage>,
        settled: usize,
        mut scope: Scope,
        progress: &mut Progress,
        runtime: &Runtime,
    ) -> Result<()> {
        let count = stages.len();
        for (index, mut stage) in stages.into_iter().enumerate() {
            let title = format!("Stage {} of {count}: {}", index + 1, stage.name);
            let announce = |is_finished| match is_finished {
                true => say(format_args!("{title} is finished and unchanged, so it is skipped")),
                false => say(format_args!("{}{title}", if index == 0 { "" } else { "\n" })),
            };
            if index < settled {
                announce(true);
            } else {
                stage.run(&scope, runtime, announce).with_context(|| self.place(&stage.name))?;
            }
            stage.publish(&mut scope);
            fail_together(runtime.ranks(), progress.finish_stage())?;
        }
        Ok(())
    }

    fn output(&self) -> PathBuf {
        let usual = || Path::new("runs").join(self.recipe.file_stem().unwrap_or_default());
        self.options.0.output.clone().unwrap_or_else(usual)
    }

    fn place(&self, stage: &str) -> String {
        format!("{}: stage {stage}", self.recipe.display())
    }

    /// Adds this command's flags to the stage's settings.
    fn stage(&self, PlannedStage { listed, method, mut settings }: PlannedStage) -> Result<Stage> {
        let options = &self.options.0;
        if let Some(device) = options.device.to_value().as_str() {
            settings.set("device", device)?;
        }
        if let Some(threads) = options.threads {
            settings.set("threads", threads)?;
        }
        if options.profile {
            settings.set("profile", true)?;
        }
        let folder = self.output().join(&listed.name);
        let mut set_output =
            |path: &Path| settings.set("output", path.to_str().context("the output's path is not UTF-8")?);
        let work = match method {
            StageMethod::Training(method) => {
                set_output(&folder)?;
                settings.set("resume", true)?;
                settings.set("overwrite", options.overwrite)?;
                let mut job = Job::new(method);
                job.settings = settings;
                job.omitted_means_default = true;
                Work::Training(job.into())
            }
            StageMethod::Command(command) => {
                command.file.map_or(Ok(()), |file| set_output(&folder.join(file)))?;
                Work::Command(CommandStage {
                    command,
                    settings,
                    folder: folder.clone(),
                    may_overwrite: options.overwrite,
                })
            }
        };
        Ok(Stage { name: listed.name, folder, work })
    }
}
