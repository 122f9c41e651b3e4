//! The commands that train: one for each method.

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{ArgMatches, Command, FromArgMatches, Subcommand};
use pistar_train::config::{Destination, Interpreter, SettingGroup};
use pistar_train::events::Observers;
use pistar_train::stage::{Method, definition, definitions, method_named};
use pistar_train::{Job, PreparedJob};

use crate::flags::CommandLineSettings;
use crate::observers::{self, Reports, TensorBoard, Trackers, Tracking, signals};
use crate::{profile, ranks};

pub struct TrainCommand {
    method: Method,
    settings: CommandLineSettings,
}

impl TrainCommand {
    pub fn run(self) -> Result<()> {
        let mut job = Job::new(self.method);
        self.settings.apply_to(&mut job.settings)?;
        ranks::with_all(job.gpus(), |runtime| {
            signals::install();
            let observers = observers::on_terminal();
            let prepared = job.prepare(runtime, &observers)?;
            let _held = signals::hold(&observers);
            train(prepared, &observers)
        })
    }
}

/// As `train_untracked`, and logs to any trackers.
pub fn train(job: PreparedJob, observers: &Observers) -> Result<()> {
    if let Some(tracking) = Tracking::of(&job.common().files) {
        observers.add(Trackers::new(tracking, Interpreter::from_values(job.settings())?.python));
    }
    train_untracked(job, observers)
}

/// Trains with the observers that write the run's report and any event file.
pub fn train_untracked(job: PreparedJob, observers: &Observers) -> Result<()> {
    let reports = Reports::default();
    observers.add(reports.clone());
    if job.common().files.report_to.contains(&Destination::Tensorboard) {
        observers.add(TensorBoard::default());
    }
    let session = job.session().clone();
    let outcome = job.train(observers);
    reports.end();
    outcome?;
    profile::show(&session)
}

impl Subcommand for TrainCommand {
    fn augment_subcommands(command: Command) -> Command {
        command.subcommands(definitions().map(|method| {
            CommandLineSettings::declare(
                Command::new(method.name).about(method.summary),
                &method.schema().settings,
            )
        }))
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        method_named(name).is_ok()
    }
}

impl FromArgMatches for TrainCommand {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let (name, flags) = matches.subcommand().ok_or(clap::Error::new(ErrorKind::MissingSubcommand))?;
        let method =
            method_named(name).map_err(|error| clap::Error::raw(ErrorKind::InvalidSubcommand, error))?;
        Ok(Self { method, settings: CommandLineSettings::read(flags, &definition(method).schema().settings) })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
