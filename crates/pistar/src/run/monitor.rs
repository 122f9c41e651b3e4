//! Watches the training loop: writes the logs, and keeps the terminal up to date.

use std::time::Instant;

use anyhow::Result;
use pistar_methods::Report;
use serde_json::{Value, json};

use super::folder::Folder;
use super::logs::Log;
use super::samples::{self, Logged};
use super::warnings::Watch;
use crate::input::Prompts;
use crate::terminal::{Progress, decimal, note};

/// The metrics that matter most, and their short names.
const HEADLINES: [(&str, &str); 7] = [
    ("reward", "reward"),
    ("kl", "kl"),
    ("completions/mean_length", "length"),
    ("loss", "loss"),
    ("accuracy", "accuracy"),
    ("rewards/accuracies", "accuracy"),
    ("rewards/margins", "margin"),
];
const COUNTS: [&str; 3] = ["num_tokens", "eval_num_tokens", "skipped_updates"];
/// How many times a run shows samples as it goes.
const SHOWINGS: u64 = 4;

pub struct Monitor<'a> {
    folder: &'a Folder,
    steps: u64,
    prompts: Option<&'a Prompts>,
    progress: Progress,
    watch: Watch,
    step_began: Instant,
    /// A step's line, to which its evaluation may yet be added.
    line: Value,
}

impl<'a> Monitor<'a> {
    pub fn new(folder: &'a Folder, done: u64, steps: u64, prompts: Option<&'a Prompts>) -> Self {
        let (progress, mut watch) = (Progress::new("step", steps).starting_at(done), Watch::new(&folder.record));
        for line in folder.logs.read(Log::Metrics) {
            watch.see(&line);
        }
        Self { folder, steps, prompts, progress, watch, step_began: Instant::now(), line: Value::Null }
    }

    pub fn begin_step(&mut self) {
        self.step_began = Instant::now();
    }

    pub fn see_step(&mut self, step: u64, report: &Report) -> Result<()> {
        self.line = json!({"step": step, "step_time": self.step_began.elapsed().as_secs_f64()});
        self.add_to_line(report);
        self.progress.advance_to(step, headline(report));
        let logged = self.log_samples(report, step, false)?;
        if !logged.is_empty() && step < self.steps && (step - 1).is_multiple_of(self.steps.div_ceil(SHOWINGS)) {
            self.progress.aside(|| {
                note(&format!("step {step}"), headline(report));
                samples::show_few(&logged);
            });
        }
        Ok(())
    }

    pub fn see_evaluation(&mut self, step: u64, report: &Report) -> Result<()> {
        self.add_to_line(report);
        self.progress.aside(|| note(&format!("at step {step}"), headline(report)));
        self.log_samples(report, step, true).map(drop)
    }

    pub fn end_step(&mut self) -> Result<()> {
        for warning in self.watch.see(&self.line) {
            self.progress.aside(|| note("warning", warning.text()));
        }
        self.folder.logs.append(Log::Metrics, &[self.line.take()])
    }

    pub fn finish(self) {
        self.progress.finish();
    }

    fn log_samples(&self, report: &Report, step: u64, held_out: bool) -> Result<Vec<Logged>> {
        let Some(prompts) = self.prompts.filter(|_| !report.samples.is_empty()) else { return Ok(Vec::new()) };
        let logged = Logged::all(&report.samples, prompts, step, held_out)?;
        self.folder.logs.append(Log::Samples, &logged)?;
        Ok(logged)
    }

    fn add_to_line(&mut self, report: &Report) {
        for (name, &value) in &report.metrics {
            self.line[name] =
                if COUNTS.contains(&name.as_str()) { json!(value as u64) } else { json!(value) };
        }
    }
}

/// A step's or an evaluation's main numbers.
pub fn headline(report: &Report) -> String {
    // A policy gradient's loss says nothing about how training goes.
    let has_reward = report.metrics.contains_key("reward");
    let shown = |&(name, short): &(&str, &str)| {
        ["", "eval_"].into_iter().find_map(|prefix| {
            let value = report.metrics.get(format!("{prefix}{name}").as_str())?;
            Some(format!("{prefix}{short} {}", decimal(*value)))
        })
    };
    let telling = HEADLINES.iter().filter(|(name, _)| !(has_reward && *name == "loss"));
    Vec::from_iter(telling.filter_map(shown)).join("  ")
}
