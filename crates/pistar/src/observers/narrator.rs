//! Tells a run's events to a person.

use std::collections::BTreeMap;

use anyhow::Result;
use pistar_train::events::{Download, Event, Measurement, Observer, Requests};
use pistar_train::wording::decimal;

use super::samples;
use super::screen::Screen;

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
/// How many times a run shows samples as it goes.
const SHOWINGS: u64 = 4;

/// An observer that writes to a screen.
pub struct Narrator<S> {
    screen: S,
    steps: u64,
}

impl<S: Screen> Observer for Narrator<S> {
    fn observe(&mut self, event: &Event, _: &mut Requests) -> Result<()> {
        let screen = &mut self.screen;
        match *event {
            Event::Note { label, text } => screen.note(label, text),
            Event::Warning(text) => screen.note("warning", text),
            Event::Download(download) => self.show_download(download),
            Event::Progress { unit, done, total, text } => screen.progress(unit, done, total, text),
            Event::TrainingBegan { done, steps, .. } => {
                self.steps = steps;
                screen.progress("step", done, steps, "");
            }
            Event::ProgressEnded | Event::TrainingEnded => screen.end_progress(),
            Event::Stepped(measurement) => self.show_step(measurement),
            Event::Evaluated(Measurement { step, metrics, .. }) => {
                screen.note(&format!("at step {step}"), headline(metrics));
            }
            Event::Sampled(sampled) => samples::show_few(screen, sampled),
            Event::Compared(comparison) => samples::show_comparison(screen, comparison),
            Event::StepBegan
            | Event::Logged { .. }
            | Event::CheckpointSaved(_)
            | Event::Opened(_)
            | Event::Abandoning
            | Event::Closing(_) => {}
        }
        Ok(())
    }
}

impl<S: Screen> Narrator<S> {
    /// For one run.
    pub fn new(screen: S) -> Self {
        Self { screen, steps: 0 }
    }

    fn show_step(&mut self, Measurement { step, metrics, samples }: Measurement) {
        self.screen.progress("step", step, self.steps, &headline(metrics));
        let is_due = step < self.steps && (step - 1).is_multiple_of(self.steps.div_ceil(SHOWINGS));
        if is_due && !samples.is_empty() {
            self.screen.note(&format!("step {step}"), headline(metrics));
            samples::show_few(&mut self.screen, samples);
        }
    }

    fn show_download(&mut self, download: &Download) {
        match download {
            Download::Started { repository, cache } => {
                self.screen.note("download", format_args!("{repository}, into {}", cache.display()));
            }
            Download::Progress { file, done, total } => self.screen.download(file, *done, *total),
            Download::FileFinished => self.screen.end_download(),
            Download::Warning(text) => self.screen.note("warning", text),
        }
    }
}

/// A step's or an evaluation's main numbers.
fn headline(metrics: &BTreeMap<String, f64>) -> String {
    let mut parts = Vec::new();
    for (name, short) in HEADLINES {
        // A policy gradient's loss says nothing about how training goes.
        if name == "loss" && metrics.contains_key("reward") {
            continue;
        }
        for prefix in ["", "eval_"] {
            if let Some(&value) = metrics.get(&format!("{prefix}{name}")) {
                parts.push(format!("{prefix}{short} {}", decimal(value)));
            }
        }
    }
    parts.join("  ")
}
