//! A run: training, with its folder and what the terminal shows of it.

mod folder;
mod monitor;
mod record;
mod samples;

use std::path::Path;

use anyhow::Result;
use pistar_data::Tokenizer;
use pistar_kernels::{Backend, DType};
use pistar_methods::{Method, Plan, RunState, Sample, Solo};
use pistar_model::CausalModel;
use serde_json::{Value, json};

pub use self::folder::cannot_write;
use self::folder::{Folder, Log};
use self::monitor::{History, Monitor};
pub use self::record::Record;
use crate::input::Prompts;
use crate::settings::Common;
use crate::terminal::note;

pub struct Run {
    folder: Folder,
    plan: Plan,
    warmup_ratio: f64,
    save_dtype: DType,
}

impl Run {
    pub fn start(common: &Common, record: Record) -> Result<Self> {
        let folder = Folder::start(&common.files.output, record)?;
        Ok(Self {
            folder,
            plan: common.training.plan(),
            warmup_ratio: common.training.warmup_ratio,
            save_dtype: common.files.save_dtype.into(),
        })
    }

    pub fn train(&mut self, method: &mut impl Method) -> Result<()> {
        self.watch(method, None).map(drop)
    }

    /// Trains a method that samples, and shows what that did to its samples.
    pub fn train_on_samples(&mut self, method: &mut impl Method, prompts: &Prompts) -> Result<()> {
        let mut before = Vec::new();
        if method.held_out_rows() > 0 {
            let report = pistar_methods::evaluate(method, &self.plan, &Solo)?;
            note("at step 0", monitor::headline(&report));
            before = report.samples;
            self.folder.append(Log::Samples, &samples::lines(&before, prompts, 0, true)?)?;
        }
        let history = self.watch(method, Some(prompts))?;
        let comparison = match history.last_evaluation {
            Some(after) => samples::Comparison::held_out(before, after),
            None => samples::Comparison::of_steps(history.first_steps, history.last_steps),
        };
        if let Some(comparison) = comparison {
            comparison.show(prompts)?;
            self.add_results(comparison.results());
        }
        Ok(())
    }

    fn watch<M: Method>(&mut self, method: &mut M, prompts: Option<&Prompts>) -> Result<History> {
        let steps = self.plan.total_steps(method.rows(), method.group());
        if self.plan.schedule.warmup_steps == 0 {
            self.plan.schedule.warmup_steps = (self.warmup_ratio * steps as f64).ceil() as u64;
        }
        let mut monitor = Monitor::new(&self.folder, &self.plan, steps, prompts);
        let mut state = RunState::default();
        pistar_methods::train(method, &self.plan, &mut state, &Solo, &mut monitor)?;
        let history = monitor.finish();
        if state.skipped_updates > 0 {
            let skipped = state.skipped_updates;
            note("warning", format_args!("{skipped} updates were skipped: their gradient was not finite"));
        }
        Ok(history)
    }

    /// Adds an object's fields to the record's results.
    pub fn add_results(&mut self, results: Value) {
        self.folder.record.results.extend(results.as_object().cloned().unwrap_or_default());
    }

    /// Saves rejection sampling's samples, also as rows that `pistar sft` reads.
    pub fn save_kept(&self, kept: &[Sample], prompts: &Prompts) -> Result<()> {
        let row = |Sample { episode, reward, .. }: &Sample| {
            let mut row = prompts.row(episode).with_completion(&prompts.completion(episode))?;
            row["reward"] = json!(reward);
            row["ended"] = json!(episode.response.ended);
            Ok(row)
        };
        self.folder.append(Log::Kept, &kept.iter().map(row).collect::<Result<Vec<_>>>()?)?;
        samples::show_few(kept, prompts)?;
        self.folder.append(Log::Samples, &samples::lines(kept, prompts, 0, false)?)
    }

    pub fn save_policy<B: Backend>(&self, policy: &CausalModel<B>, tokenizer: &Tokenizer) -> Result<()> {
        self.save(|folder, dtype| {
            tokenizer.save(folder)?;
            Ok(policy.save(folder, dtype)?)
        })
    }

    /// `write` gets an empty place for the model's files, which `end` moves into the run's folder.
    pub fn save(&self, write: impl FnOnce(&Path, DType) -> Result<()>) -> Result<()> {
        write(&self.folder.incoming, self.save_dtype)
    }

    pub fn end(self, outcome: Result<()>) -> Result<()> {
        let path = self.folder.path.clone();
        if outcome.is_err() {
            // The run's own error is the one to report.
            self.folder.abandon().ok();
            return outcome;
        }
        self.folder.finish()?;
        note("saved", path.display());
        Ok(())
    }
}
