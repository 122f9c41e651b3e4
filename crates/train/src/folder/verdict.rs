//! What became of a finished run, in plain words, and the next thing to try.

mod accuracy;
mod change;
mod curves;
mod evidence;
mod outcome;
#[cfg(test)]
mod tests;

use serde_json::Value;

use self::accuracy::Accuracy;
use self::curves::{gain, harm, no_gain};
use self::evidence::Evidence;
pub use self::outcome::Verdict;
use super::logs::{Log, Logs};
use super::record::Record;
use super::samples::Comparison;
use super::warnings::{HealthCheck, Warning};

impl Verdict {
    /// `None` for a run with no steps.
    pub fn read(record: &Record, logs: &Logs) -> Option<Self> {
        let metrics: Vec<Value> = logs.read(Log::Metrics).collect();
        let steps = metrics.len() as u64;
        let mut verdict = Self::of(record, &metrics, Comparison::read(logs, steps).as_ref())?;
        if let Some(best) = record.results.get("best_step").filter(|&best| best != steps) {
            verdict.text +=
                &format!(" That is of the whole run; the saved model is the best one, of step {best}.");
        }
        Some(verdict)
    }

    fn of(record: &Record, metrics: &[Value], samples: Option<&Comparison>) -> Option<Self> {
        let evidence = Evidence::of(record, metrics, samples)?;
        let mut health = HealthCheck::new(record);
        let kl_ran_away = metrics.iter().any(|line| health.see(line).contains(&Warning::KlRunsAway));
        let verdict = match Accuracy::of(record) {
            Some(accuracy) => accuracy.verdict(&evidence),
            None => harm(&evidence)
                .or_else(|| gain(&evidence, kl_ran_away))
                .unwrap_or_else(|| no_gain(&evidence, metrics.len())),
        };
        Some(verdict)
    }
}
