//! Writes each step's metrics and samples to the logs, and tells the observers.

use std::time::Instant;

use anyhow::Result;
use pistar_methods::Report;
use serde_json::{Value, json};

use crate::events::{Event, Measurement, Observers};
use crate::folder::{HealthCheck, Log, LoggedSample, RunFolder};
use crate::source::Prompts;

/// The metrics that are written as whole numbers.
const COUNTS: [&str; 3] = ["num_tokens", "eval_num_tokens", "skipped_updates"];

pub struct Logger<'a> {
    /// Only rank 0 has one, and writes.
    folder: Option<(&'a RunFolder, HealthCheck)>,
    /// For a method that samples.
    prompts: Option<&'a Prompts>,
    observers: &'a Observers,
    step_began: Instant,
    /// A step's line, to which its evaluation may yet be added. It is null between steps.
    pub line: Value,
}

impl<'a> Logger<'a> {
    pub fn new(
        folder: Option<&'a RunFolder>,
        prompts: Option<&'a Prompts>,
        observers: &'a Observers,
    ) -> Self {
        let with_health_so_far = |folder: &'a RunFolder| {
            let mut health = HealthCheck::new(&folder.record);
            for line in folder.logs().read(Log::Metrics) {
                health.see(&line);
            }
            (folder, health)
        };
        Self {
            folder: folder.map(with_health_so_far),
            prompts,
            observers,
            step_began: Instant::now(),
            line: Value::Null,
        }
    }

    pub fn begin_step(&mut self) {
        self.step_began = Instant::now();
    }

    pub fn stepped(&mut self, step: u64, report: &Report) -> Result<()> {
        self.line = json!({"step": step, "step_time": self.step_began.elapsed().as_secs_f64()});
        let samples = self.add(report, step, false)?;
        self.observers.emit(Event::Stepped(Measurement {
            step,
            metrics: &report.metrics,
            samples: &samples,
        }));
        Ok(())
    }

    pub fn evaluated(&mut self, step: u64, report: &Report) -> Result<()> {
        let samples = self.add(report, step, true)?;
        self.observers.emit(Event::Evaluated(Measurement {
            step,
            metrics: &report.metrics,
            samples: &samples,
        }));
        Ok(())
    }

    pub fn end_step(&mut self) -> Result<()> {
        let line = &self.line.take();
        let Some((folder, health)) = &mut self.folder else { return Ok(()) };
        for warning in health.see(line) {
            self.observers.warn(warning.text());
        }
        folder.logs().append(Log::Metrics, &[line])?;
        self.observers.emit(Event::Logged { folder, line });
        Ok(())
    }

    /// Adds the metrics to the step's line, and logs the samples.
    fn add(&mut self, report: &Report, step: u64, held_out: bool) -> Result<Vec<LoggedSample>> {
        for (name, &value) in &report.metrics {
            self.line[name] =
                if COUNTS.contains(&name.as_str()) { json!(value as u64) } else { json!(value) };
        }
        match (&self.folder, self.prompts) {
            (Some((folder, _)), Some(prompts)) if !report.samples.is_empty() => {
                let samples = prompts.logged(&report.samples, step, held_out)?;
                folder.logs().append(Log::Samples, &samples)?;
                Ok(samples)
            }
            _ => Ok(Vec::new()),
        }
    }
}
