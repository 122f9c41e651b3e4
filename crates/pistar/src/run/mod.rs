//! A run: training, with its folder, its checkpoints and what the terminal shows of it.

pub mod card;
mod checkpoints;
mod folder;
mod interrupts;
mod logs;
mod monitor;
mod opening;
mod record;
mod samples;
mod saver;
mod supervisor;
mod tensorboard;
mod warnings;

use std::path::Path;

use anyhow::Result;
use pistar_data::Tokenizer;
use pistar_kernels::{Backend, DType};
use pistar_methods::rft::Collection;
use pistar_methods::{Plan, RunState, Sample};
use pistar_model::{CausalModel, Resumable};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::checkpoints::State;
pub use self::checkpoints::{CHECKPOINTS, Checkpoints, Milestone};
use self::folder::Folder;
pub use self::folder::REPORT;
pub use self::interrupts::{Stopped, handle_signals};
pub use self::logs::{Log, Logs};
use self::monitor::Monitor;
pub use self::opening::{Opening, refuse_unasked, runs_to_resume};
use self::record::Status;
pub use self::record::{Derived, RECORD, Record};
pub use self::samples::{Comparison, Logged, spread};
use self::saver::{Course, Pause, Saver};
pub use self::supervisor::Trainer;
use self::supervisor::{CRITIC, Supervisor};
pub use self::warnings::Watch;
use crate::input::Prompts;
use crate::ranks::{self, together};
use crate::settings::{Common, Destination};
use crate::terminal::note;

pub struct Run {
    /// Rank 0's.
    folder: Option<Folder>,
    saver: Saver,
    /// The checkpoint that the run goes on from.
    resumed: Option<Milestone>,
    /// That checkpoint's, until training starts.
    state: State,
    plan: Plan,
    warmup_ratio: f64,
    writes_events: bool,
    save_dtype: DType,
}

impl Run {
    /// `None` if the folder has the finished run already.
    pub fn start(common: &Common, record: Record) -> Result<Option<Self>> {
        let mut folder = None;
        let opened = (ranks::all().rank() == 0).then(|| {
            folder = Folder::start(&common.files, record)?;
            anyhow::Ok(folder.as_ref().map(|folder| (folder.home.clone(), folder.resumed)))
        });
        let Some((home, resumed)) = together(opened.unwrap_or(Ok(None)))?.swap_remove(0) else {
            return Ok(None);
        };
        ranks::require_same(
            home.join(RECORD).exists(),
            "whether they see the output",
            "keep it on a file system that all share",
        )?;
        let saver = Saver::new(&home, common.saving, folder.as_ref().map(Folder::logs));
        Ok(Some(Self {
            state: resumed
                .map(|milestone| saver.checkpoints.state(milestone))
                .transpose()?
                .unwrap_or_default(),
            folder,
            saver,
            resumed,
            plan: common.training.plan(),
            warmup_ratio: common.training.warmup_ratio,
            writes_events: common.files.report_to.contains(&Destination::Tensorboard),
            save_dtype: common.files.save_dtype.into(),
        }))
    }

    pub fn announce(&self) {
        if let Some(milestone) = self.resumed {
            note("resuming", format_args!("from {}", self.saver.checkpoints.path(milestone).display()));
        }
    }

    /// Gives a freshly loaded model the weights and optimiser that the run had when it was interrupted.
    pub fn restored<M: Resumable>(&self, model: M) -> Result<M> {
        self.restored_from("", model)
    }

    pub fn restored_critic<M: Resumable>(&self, critic: M) -> Result<M> {
        self.restored_from(CRITIC, critic)
    }

    fn restored_from<M: Resumable>(&self, place: &str, mut model: M) -> Result<M> {
        if let Some(milestone @ Milestone::Step(_)) = self.resumed {
            model.restore(&self.saver.checkpoints.path(milestone).join(place))?;
        }
        Ok(model)
    }

    fn has_taken_steps(&self) -> bool {
        matches!(self.resumed, Some(Milestone::Step(_)))
    }

    pub fn train(&mut self, method: &mut impl Trainer, tokenizer: &Tokenizer) -> Result<()> {
        self.supervise(method, tokenizer, None).map(drop)
    }

    /// Trains a method that samples, and shows what that did to its samples.
    pub fn train_on_samples(&mut self, method: &mut impl Trainer, prompts: &Prompts) -> Result<()> {
        if method.held_out_rows() > 0 && !self.has_taken_steps() {
            let report = pistar_methods::evaluate(method, &self.plan, ranks::all())?;
            note("at step 0", monitor::headline(&report));
            self.log(Log::Samples, &Logged::all(&report.samples, prompts, 0, true)?)?;
        }
        let steps = self.supervise(method, &prompts.tokenizer, Some(prompts))?;
        if let Some(comparison) =
            self.folder.as_ref().and_then(|folder| Comparison::read(&folder.logs(), steps))
        {
            comparison.show();
            self.add_results(comparison.results());
        }
        Ok(())
    }

    /// Returns the number of steps.
    fn supervise<M: Trainer>(
        &mut self,
        method: &mut M,
        tokenizer: &Tokenizer,
        prompts: Option<&Prompts>,
    ) -> Result<u64> {
        let steps = self.plan.total_steps(method.rows(), method.group());
        if self.plan.schedule.warmup_steps == 0 {
            self.plan.schedule.warmup_steps = (self.warmup_ratio * steps as f64).ceil() as u64;
        }
        if let Some(folder) = &mut self.folder {
            folder.record.derived.steps = Some(steps);
            folder.write_record()?;
        }
        let mut state: RunState<M::State> = stored_or_default(self.state.training.take())?;
        let mut supervisor = Supervisor {
            monitor: self
                .folder
                .as_ref()
                .map(|folder| Monitor::new(folder, state.steps_done, steps, prompts, self.writes_events))
                .transpose()?,
            saver: &mut self.saver,
            tokenizer,
            collection: &self.state.collection,
            steps,
            epochs_done: state.rows_seen / method.rows().max(1) as u64,
            stopped: None,
        };
        pistar_methods::train(method, &self.plan, &mut state, ranks::all(), &mut supervisor)?;
        supervisor.monitor.into_iter().for_each(Monitor::finish);
        if state.skipped_updates > 0 {
            let skipped = state.skipped_updates;
            note("warning", format_args!("{skipped} updates were skipped: their gradient was not finite"));
        }
        supervisor.stopped.map_or(Ok(steps), |stopped| Err(stopped.into()))
    }

    /// Adds an object's fields to the record's results.
    pub fn add_results(&mut self, results: Value) {
        if let Some(folder) = &mut self.folder {
            folder.record.results.extend(results.as_object().cloned().unwrap_or_default());
        }
    }

    /// What rejection sampling had collected when the run was interrupted.
    pub fn collection(&mut self) -> Result<Collection> {
        stored_or_default(self.state.collection.take())
    }

    /// Saves rejection sampling's progress if a checkpoint is due, and stops if the run has been asked to.
    pub fn pause_collecting(&mut self, collection: &Collection) -> Result<()> {
        let milestone = Milestone::Prompts(collection.prompts_done as u64);
        let state = || Ok(State { collection: serde_json::to_value(collection)?, ..State::default() });
        let stopped = self.saver.pause(
            Pause { milestone, ends_epoch: false, course: Course::GoesOn },
            state,
            |_| Ok(()),
        )?;
        stopped.map_or(Ok(()), |stopped| Err(stopped.into()))
    }

    /// Saves rejection sampling's samples, also as rows that `pistar sft` reads.
    pub fn save_kept(&mut self, collection: &Collection, prompts: &Prompts) -> Result<()> {
        self.state.collection = serde_json::to_value(collection)?;
        if self.has_taken_steps() {
            return Ok(());
        }
        let row = |Sample { episode, reward, .. }: &Sample| {
            let mut row = prompts.row(episode).with_completion(&prompts.completion(episode))?;
            row["reward"] = json!(reward);
            row["ended"] = json!(episode.response.ended);
            Ok(row)
        };
        self.log(Log::Kept, &collection.kept.iter().map(row).collect::<Result<Vec<_>>>()?)?;
        let logged = Logged::all(&collection.kept, prompts, 0, false)?;
        samples::show_few(&logged);
        self.log(Log::Samples, &logged)
    }

    fn log(&self, log: Log, lines: &[impl serde::Serialize]) -> Result<()> {
        self.folder.as_ref().map_or(Ok(()), |folder| folder.logs().append(log, lines))
    }

    pub fn save_policy<B: Backend>(&self, policy: &CausalModel<B>, tokenizer: &Tokenizer) -> Result<()> {
        self.save(|folder, dtype| {
            tokenizer.save(folder)?;
            Ok(policy.save(folder, dtype)?)
        })
    }

    /// On rank 0, `write` gets an empty place for the model's files, which `end` moves into the run's folder.
    pub fn save(&self, write: impl FnOnce(&Path, DType) -> Result<()>) -> Result<()> {
        self.folder.as_ref().map_or(Ok(()), |folder| write(&folder.incoming, self.save_dtype))
    }

    pub fn end(self, outcome: Result<()>) -> Result<()> {
        if let Err(error) = outcome {
            let (label, status) = if error.is::<Stopped>() {
                ("stopped", Status::Stopped)
            } else {
                ("checkpoint", Status::Failed)
            };
            let use_of_it = match error.downcast_ref() {
                Some(pistar_methods::Error::Diverged { .. }) => {
                    "it or an earlier one can be a new run's --model"
                }
                _ => "--resume goes on from it",
            };
            if let Some(&milestone) = self.saver.checkpoints.list().first() {
                note(
                    label,
                    format_args!(
                        "{} is whole, and {use_of_it}",
                        self.saver.checkpoints.path(milestone).display()
                    ),
                );
            }
            if let Some(folder) = self.folder {
                // The run's own error is the one to report.
                folder.abandon(status).ok();
            }
            return Err(error);
        }
        self.saver.prune(1)?;
        let finish = |folder: Folder| {
            let path = folder.path.clone();
            folder.finish().map(|()| note("saved", format_args!("{}, with its {REPORT}", path.display())))
        };
        together(self.folder.map_or(Ok(()), finish)).map(drop)
    }
}

fn stored_or_default<T: Default + DeserializeOwned>(stored: Value) -> Result<T> {
    Ok(serde_json::from_value::<Option<T>>(stored)?.unwrap_or_default())
}
