//! Writes each step's metrics and samples to the logs, and tells the observers.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use pistar_methods::{Ranks, StepReport};
use serde_json::{Value, json};

use crate::events::{Event, Measurement, Observers};
use crate::folder::{HealthCheck, Log, LoggedSample, RunFolder};
use crate::reward::{RewardChannel, RewardLog};
use crate::source::Prompts;

/// The metrics that are written as whole numbers.
const COUNTS: [&str; 3] = ["num_tokens", "eval_num_tokens", "skipped_updates"];
/// Names that a reward's metric can't have, though a method's report may lack them.
const RESERVED: [&str; 3] = ["step", "step_time", "skipped_updates"];
pub const HELD_OUT_PREFIX: &str = "eval_";

type Metrics = BTreeMap<String, f64>;

/// What the logs of a method that samples need.
#[derive(Clone)]
pub struct SampleSource<'a> {
    pub prompts: &'a Prompts,
    pub rewards: RewardChannel,
    pub ranks: &'a dyn Ranks,
}

pub struct Logger<'a> {
    /// Only rank 0 has one, and writes.
    folder: Option<(&'a RunFolder, HealthCheck)>,
    source: Option<SampleSource<'a>>,
    observers: &'a Observers,
    step_began: Instant,
    /// A step's line, to which its evaluation may yet be added. It is null between steps.
    pub line: Value,
}

impl<'a> Logger<'a> {
    pub fn new(
        folder: Option<&'a RunFolder>,
        source: Option<SampleSource<'a>>,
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
            source,
            observers,
            step_began: Instant::now(),
            line: Value::Null,
        }
    }

    pub fn begin_step(&mut self) {
        self.observers.emit(Event::StepBegan);
        self.step_began = Instant::now();
    }

    pub fn stepped(&mut self, step: u64, report: &StepReport) -> Result<()> {
        self.line = json!({"step": step, "step_time": self.step_began.elapsed().as_secs_f64()});
        if let Some(source) = &self.source {
            source.rewards.update(|trainer| {
                trainer.global_step = step;
                trainer.epoch = report.metrics["epoch"];
            });
        }
        let (metrics, samples) = self.add(report, step, false)?;
        self.observers.emit(Event::Stepped(Measurement { step, metrics: &metrics, samples: &samples }));
        Ok(())
    }

    pub fn evaluated(&mut self, step: u64, report: &StepReport) -> Result<()> {
        let (metrics, samples) = self.add(report, step, true)?;
        self.observers.emit(Event::Evaluated(Measurement { step, metrics: &metrics, samples: &samples }));
        Ok(())
    }

    pub fn end_step(&mut self) -> Result<()> {
        let line = &self.line.take();
        if let Some(source) = &self.source {
            source.rewards.update(|trainer| trainer.log_history.push(line.clone()));
        }
        let Some((folder, health)) = &mut self.folder else { return Ok(()) };
        for warning in health.see(line) {
            self.observers.warn(warning.text());
        }
        folder.logs().append(Log::Metrics, &[line])?;
        self.observers.emit(Event::Logged { folder, line });
        Ok(())
    }

    /// Adds the method's and the rewards' metrics to the step's line, and logs the samples. Returns both.
    fn add(
        &mut self,
        report: &StepReport,
        step: u64,
        held_out: bool,
    ) -> Result<(Metrics, Vec<LoggedSample>)> {
        let mut log = match &self.source {
            Some(source) => source.rewards.take_log(source.ranks)?,
            None => RewardLog::default(),
        };
        let metrics = with_logged(&report.metrics, &log, held_out);
        for (name, &value) in &metrics {
            self.line[name] =
                if COUNTS.contains(&name.as_str()) { json!(value as u64) } else { json!(value) };
        }
        match (&self.folder, &self.source) {
            (Some((folder, _)), Some(SampleSource { prompts, .. })) if !report.samples.is_empty() => {
                let samples =
                    prompts.logged(&report.samples, step, held_out, |sample| log.take_details(sample))?;
                folder.logs().append(Log::Samples, &samples)?;
                Ok((metrics, samples))
            }
            _ => Ok((metrics, Vec::new())),
        }
    }
}

/// A reward's metric that has the name of one of pistar's gets `logged/` before it.
fn with_logged(own: &Metrics, log: &RewardLog, held_out: bool) -> Metrics {
    let prefix = if held_out { HELD_OUT_PREFIX } else { "" };
    let mut metrics = own.clone();
    for (name, mean) in log.metrics.means() {
        let is_taken = own.contains_key(&format!("{prefix}{name}"))
            || RESERVED.contains(&name)
            || name.starts_with(HELD_OUT_PREFIX);
        let group = if is_taken { "logged/" } else { "" };
        metrics.insert(format!("{prefix}{group}{name}"), mean);
    }
    metrics
}
