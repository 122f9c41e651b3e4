//! Watches the training loop: writes the logs, and keeps the terminal up to date.

use std::ops::ControlFlow;
use std::time::Instant;

use anyhow::Result;
use pistar_methods::{Error, Host, Method, Plan, Report, RunState, Sample};
use serde_json::{Value, json};

use super::folder::{Folder, Log};
use super::samples;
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
/// The most steps at each end of a run whose samples are compared.
const STEPS_COMPARED: u64 = 4;

pub struct Monitor<'a> {
    folder: &'a Folder,
    plan: &'a Plan,
    steps: u64,
    prompts: Option<&'a Prompts>,
    progress: Progress,
    step_began: Instant,
    /// A step's line, until its evaluation has been added.
    line: Value,
    history: History,
}

/// The samples to compare at the end.
#[derive(Default)]
pub struct History {
    pub first_steps: Vec<Vec<Sample>>,
    pub last_steps: Vec<Vec<Sample>>,
    pub last_evaluation: Option<Vec<Sample>>,
}

impl<'a> Monitor<'a> {
    pub fn new(folder: &'a Folder, plan: &'a Plan, steps: u64, prompts: Option<&'a Prompts>) -> Self {
        let (progress, history) = (Progress::new("step", steps), History::default());
        Self {
            folder,
            plan,
            steps,
            prompts,
            progress,
            step_began: Instant::now(),
            line: Value::Null,
            history,
        }
    }

    pub fn finish(self) -> History {
        self.progress.finish();
        self.history
    }

    fn log_step(&mut self, step: u64, report: Report, is_evaluated: bool) -> Result<()> {
        self.line = json!({"step": step, "step_time": self.step_began.elapsed().as_secs_f64()});
        self.add_to_line(&report);
        if !is_evaluated {
            self.folder.append(Log::Metrics, &[self.line.take()])?;
        }
        self.progress.advance_to(step, headline(&report));
        if let Some(prompts) = self.prompts.filter(|_| !report.samples.is_empty()) {
            self.folder.append(Log::Samples, &samples::lines(&report.samples, prompts, step, false)?)?;
            if step < self.steps && (step - 1).is_multiple_of(self.steps.div_ceil(SHOWINGS)) {
                self.progress.aside(|| {
                    note(&format!("step {step}"), headline(&report));
                    samples::show_few(&report.samples, prompts)
                })?;
            }
            self.remember(step, report.samples);
        }
        self.step_began = Instant::now();
        Ok(())
    }

    fn log_evaluation(&mut self, step: u64, report: Report) -> Result<()> {
        self.add_to_line(&report);
        self.folder.append(Log::Metrics, &[self.line.take()])?;
        self.progress.aside(|| note(&format!("at step {step}"), headline(&report)));
        if let Some(prompts) = self.prompts {
            self.folder.append(Log::Samples, &samples::lines(&report.samples, prompts, step, true)?)?;
            self.history.last_evaluation = Some(report.samples);
        }
        self.step_began = Instant::now();
        Ok(())
    }

    fn add_to_line(&mut self, report: &Report) {
        for (name, &value) in &report.metrics {
            self.line[name] =
                if COUNTS.contains(&name.as_str()) { json!(value as u64) } else { json!(value) };
        }
    }

    fn remember(&mut self, step: u64, samples: Vec<Sample>) {
        let compared = (self.steps / 8).clamp(1, STEPS_COMPARED);
        if step <= compared {
            self.history.first_steps.push(samples);
        } else if step > self.steps - compared {
            self.history.last_steps.push(samples);
        }
    }
}

impl<M: Method> Host<M> for Monitor<'_> {
    fn stepped(
        &mut self,
        method: &M,
        state: &RunState<M::State>,
        report: Report,
    ) -> pistar_methods::Result<ControlFlow<()>> {
        let is_evaluated =
            method.held_out_rows() > 0 && self.plan.evaluates_after(state.steps_done, self.steps);
        self.log_step(state.steps_done, report, is_evaluated).map_err(Error::external)?;
        Ok(ControlFlow::Continue(()))
    }

    fn evaluated(&mut self, state: &RunState<M::State>, report: Report) -> pistar_methods::Result<()> {
        self.log_evaluation(state.steps_done, report).map_err(Error::external)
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
