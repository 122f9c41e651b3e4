//! Which evaluation has been the best, and whether it has stood for long enough to end the run.

use anyhow::{Context, Result};
use serde_json::Value;

use super::logger::HELD_OUT_PREFIX;
use crate::config::Evaluation;

/// The first of these that a method has is followed, unless the user names another.
const USUAL_METRICS: [&str; 3] = ["eval_reward", "eval_loss", "eval_kl"];

#[derive(Clone)]
pub struct Best {
    pub step: u64,
    pub metric: String,
    pub value: f64,
}

/// Its state follows from the lines of metrics.jsonl, so a checkpoint needn't hold it.
pub struct BestTracker {
    settings: Evaluation,
    pub best: Option<Best>,
    evaluations_without_gain: u32,
}

impl BestTracker {
    pub fn new(settings: &Evaluation) -> Self {
        Self { settings: settings.clone(), best: None, evaluations_without_gain: 0 }
    }

    /// Takes a step's line, which may have no evaluation.
    pub fn see(&mut self, line: &Value) -> Result<()> {
        let Some(metric) = self.metric_in(line)? else { return Ok(()) };
        let is_cost = metric.ends_with("loss") || metric.ends_with("kl");
        let sign = if self.settings.greater_is_better.unwrap_or(!is_cost) { 1.0 } else { -1.0 };
        // A value that is not finite is logged as null.
        let value = line[&metric].as_f64().unwrap_or(f64::NAN);
        let gain = match &self.best {
            Some(best) => sign * (value - best.value),
            None if value.is_nan() => f64::NAN,
            None => f64::INFINITY,
        };
        if gain > 0.0 {
            self.best = Some(Best { step: line["step"].as_u64().unwrap_or(0), metric, value });
        }
        let has_gained = gain > self.settings.early_stopping_threshold;
        self.evaluations_without_gain = if has_gained { 0 } else { self.evaluations_without_gain + 1 };
        Ok(())
    }

    /// The metric that is followed, if the line has an evaluation. Fails if that lacks the one that the user named.
    pub fn metric_in(&self, line: &Value) -> Result<Option<String>> {
        let names = line.as_object().into_iter().flat_map(|metrics| metrics.keys()).map(String::as_str);
        let held_out = Vec::from_iter(names.filter(|name| name.starts_with(HELD_OUT_PREFIX)));
        if held_out.is_empty() || !self.settings.follows_a_metric() {
            return Ok(None);
        }
        let named = self.settings.metric_for_best_model.as_deref();
        let named =
            named.map(|name| format!("{HELD_OUT_PREFIX}{}", name.trim_start_matches(HELD_OUT_PREFIX)));
        let candidates = named.as_deref().map_or(USUAL_METRICS.into(), |name| vec![name]);
        let found = candidates.iter().find(|name| held_out.contains(name)).with_context(|| {
            format!(
                "this run has no metric `{}`\nhint: give one of {} as [[metric_for_best_model]]",
                candidates[0],
                held_out.join(", ")
            )
        })?;
        Ok(Some((*found).into()))
    }

    /// The step whose model is to be saved at the end, if that is not simply the last.
    pub fn step_to_keep(&self) -> Option<u64> {
        self.best.as_ref().filter(|_| self.settings.load_best_model_at_end).map(|best| best.step)
    }

    pub fn has_lost_patience(&self) -> bool {
        self.settings.early_stopping_patience.is_some_and(|most| self.evaluations_without_gain >= most.get())
    }
}
