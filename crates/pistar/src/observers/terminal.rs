//! Shows a run's events on stderr.

use std::collections::BTreeMap;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pistar_train::events::{Download, Event, Measurement, Observer, Observers, Requests};
use pistar_train::wording::{decimal, size};

use super::samples;
use crate::launcher;
use crate::terminal::{Progress, note};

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
/// Where no bar can be drawn, a download of this size gets a line.
const NOTABLE_BYTES: u64 = 10_000_000;

/// Observers that so far are just the terminal. Of several ranks, only the first has it.
pub fn on_terminal() -> Observers {
    let observers = Observers::default();
    if launcher::follower().is_none() {
        observers.add(Terminal::default());
    }
    observers
}

#[derive(Default)]
struct Terminal {
    progress: Option<Progress>,
    download: Option<ProgressBar>,
    steps: u64,
}

impl Observer for Terminal {
    fn observe(&mut self, event: &Event, _: &mut Requests) -> Result<()> {
        match *event {
            Event::Note { label, text } => self.aside(|| note(label, text)),
            Event::Warning(text) => self.aside(|| note("warning", text)),
            Event::Download(download) => self.show_download(download),
            Event::Progress { unit, done, total, text } => {
                let progress =
                    self.progress.get_or_insert_with(|| Progress::new(unit, total).starting_at(done));
                progress.advance_to(done, text);
            }
            Event::TrainingBegan { done, steps, .. } => {
                self.steps = steps;
                self.progress = Some(Progress::new("step", steps).starting_at(done));
            }
            Event::ProgressEnded | Event::TrainingEnded => {
                if let Some(progress) = self.progress.take() {
                    progress.finish();
                }
            }
            Event::Stepped(measurement) => self.show_step(measurement),
            Event::Evaluated(Measurement { step, metrics, .. }) => {
                self.aside(|| note(&format!("at step {step}"), headline(metrics)));
            }
            Event::Sampled(sampled) => samples::show_few(sampled),
            Event::Compared(comparison) => samples::show_comparison(comparison),
            Event::Logged { .. } | Event::Closing(_) => {}
        }
        Ok(())
    }
}

impl Terminal {
    fn aside(&self, print: impl FnOnce()) {
        match &self.progress {
            Some(progress) => progress.aside(print),
            None => print(),
        }
    }

    fn show_step(&mut self, Measurement { step, metrics, samples }: Measurement) {
        let Some(progress) = &mut self.progress else { return };
        progress.advance_to(step, headline(metrics));
        let is_due = step < self.steps && (step - 1).is_multiple_of(self.steps.div_ceil(SHOWINGS));
        if is_due && !samples.is_empty() {
            progress.aside(|| {
                note(&format!("step {step}"), headline(metrics));
                samples::show_few(samples);
            });
        }
    }

    fn show_download(&mut self, download: &Download) {
        match download {
            Download::Started { repository, cache } => {
                note("download", format_args!("{repository}, into {}", cache.display()));
            }
            Download::Progress { file, done, total } => {
                self.download.get_or_insert_with(|| download_bar(file, *total)).set_position(*done);
            }
            Download::FileFinished => self.download = None,
            Download::Warning(text) => note("warning", text),
        }
    }
}

fn download_bar(file: &str, bytes: u64) -> ProgressBar {
    let template = "           {msg} {bar:20} {bytes}/{total_bytes}, {eta} left";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new(bytes).with_style(style).with_message(file.to_owned());
    if bar.is_hidden() && bytes >= NOTABLE_BYTES {
        note("", format_args!("{file}, {}", size(bytes)));
    }
    bar.with_finish(ProgressFinish::AndClear)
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
