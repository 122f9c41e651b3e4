//! Watches the training loop: writes the logs, and keeps the terminal up to date.

use std::time::{Duration, Instant};

use anyhow::Result;
use pistar_methods::Report;
use serde_json::{Value, json};

use super::folder::Folder;
use super::logs::Log;
use super::samples::{self, Logged};
use super::tensorboard::Events;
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
const REPORT_INTERVAL: Duration = Duration::from_secs(15);
/// A long run's report is refreshed more seldom, so that it takes at most this small a part of the time.
const TRAINING_PER_REPORT: u32 = 100;

pub struct Monitor<'a> {
    folder: &'a Folder,
    steps: u64,
    prompts: Option<&'a Prompts>,
    progress: Progress,
    watch: Watch,
    events: Option<Events>,
    report_due: Instant,
    step_began: Instant,
    /// A step's line, to which its evaluation may yet be added.
    line: Value,
}

impl<'a> Monitor<'a> {
    pub fn new(
        folder: &'a Folder,
        done: u64,
        steps: u64,
        prompts: Option<&'a Prompts>,
        writes_events: bool,
    ) -> Result<Self> {
        let (progress, mut watch) =
            (Progress::new("step", steps).starting_at(done), Watch::new(&folder.record));
        let mut events = writes_events.then(|| Events::start(&folder.home)).transpose()?;
        for line in folder.logs().read(Log::Metrics) {
            watch.see(&line);
            events.iter_mut().try_for_each(|events| events.add(&line))?;
        }
        folder.write_reports();
        let now = Instant::now();
        Ok(Self {
            folder,
            steps,
            prompts,
            progress,
            watch,
            events,
            report_due: now,
            step_began: now,
            line: Value::Null,
        })
    }

    pub fn begin_step(&mut self) {
        self.step_began = Instant::now();
    }

    pub fn see_step(&mut self, step: u64, report: &Report) -> Result<()> {
        self.line = json!({"step": step, "step_time": self.step_began.elapsed().as_secs_f64()});
        self.add_to_line(report);
        self.progress.advance_to(step, headline(report));
        let logged = self.log_samples(report, step, false)?;
        if !logged.is_empty() && step < self.steps && (step - 1).is_multiple_of(self.steps.div_ceil(SHOWINGS))
        {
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
        self.events.iter_mut().try_for_each(|events| events.add(&self.line))?;
        self.folder.logs().append(Log::Metrics, &[self.line.take()])?;
        let began = Instant::now();
        if began >= self.report_due {
            self.folder.write_reports();
            self.report_due = began + REPORT_INTERVAL.max(TRAINING_PER_REPORT * began.elapsed());
        }
        Ok(())
    }

    pub fn finish(self) {
        self.progress.finish();
    }

    fn log_samples(&self, report: &Report, step: u64, held_out: bool) -> Result<Vec<Logged>> {
        let Some(prompts) = self.prompts.filter(|_| !report.samples.is_empty()) else {
            return Ok(Vec::new());
        };
        let logged = Logged::all(&report.samples, prompts, step, held_out)?;
        self.folder.logs().append(Log::Samples, &logged)?;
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
