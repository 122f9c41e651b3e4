//! What a reward is told of the run that calls it, and what it may log there.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The fields have the names and meanings of those of transformers' `TrainerState`.
#[derive(Serialize)]
pub struct TrainerState {
    /// The steps that have been taken.
    pub global_step: u64,
    pub max_steps: u64,
    pub epoch: f64,
    pub num_train_epochs: u64,
    pub train_batch_size: u32,
    pub eval_steps: Option<u64>,
    pub save_steps: Option<u64>,
    pub is_world_process_zero: bool,
    /// The lines of metrics.jsonl so far.
    #[serde(skip)]
    pub log_history: Vec<Value>,
}

/// Outside training, it is the start of a run of one step, so that a reward may divide by `max_steps`.
impl Default for TrainerState {
    fn default() -> Self {
        Self {
            global_step: 0,
            max_steps: 1,
            epoch: 0.0,
            num_train_epochs: 1,
            train_batch_size: 1,
            eval_steps: None,
            save_steps: None,
            is_world_process_zero: true,
            log_history: Vec::new(),
        }
    }
}

/// The values that rewards have logged under each name.
#[derive(Default, Serialize, Deserialize)]
pub struct LoggedMetrics(BTreeMap<String, Total>);

#[derive(Default, Serialize, Deserialize)]
struct Total {
    sum: f64,
    count: u64,
}

impl LoggedMetrics {
    pub fn merge(&mut self, other: Self) {
        for (name, total) in other.0 {
            self.add(name, total);
        }
    }

    pub fn means(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().map(|(name, total)| (name.as_str(), total.sum / total.count as f64))
    }

    pub(super) fn add_value(&mut self, name: String, value: f64) {
        self.add(name, Total { sum: value, count: 1 });
    }

    fn add(&mut self, name: String, more: Total) {
        let total = self.0.entry(name).or_default();
        total.sum += more.sum;
        total.count += more.count;
    }
}

/// What rewards have logged of one response, by column.
pub type Extra = Map<String, Value>;

/// Goes with one batch of responses to each reward in turn.
pub struct RewardContext<'a> {
    pub trainer: &'a TrainerState,
    /// That of the reward that is being called.
    pub(super) label: &'a str,
    pub(super) metrics: LoggedMetrics,
    /// One for each response.
    pub(super) extras: Vec<Extra>,
    /// For each response, whether a reward that it lacks was filled in from others.
    pub(super) is_imputed: Vec<bool>,
}

impl<'a> RewardContext<'a> {
    pub(super) fn new(trainer: &'a TrainerState, responses: usize) -> Self {
        Self {
            trainer,
            label: "",
            metrics: LoggedMetrics::default(),
            extras: vec![Extra::new(); responses],
            is_imputed: vec![false; responses],
        }
    }

    /// The step's metric of this name is the mean of the finite values.
    pub fn log_metric(&mut self, name: String, value: f64) {
        if value.is_finite() {
            self.metrics.add_value(name, value);
        }
    }

    /// Takes a value for each response. A column that an earlier reward has logged gets this one's label before it.
    pub fn log_extra(&mut self, column: String, values: Vec<Value>) -> Result<()> {
        ensure!(
            values.len() == self.extras.len(),
            "it logged {} values of `{column}` for {} responses\nhint: give `log_extra` one for each, in order",
            values.len(),
            self.extras.len()
        );
        for (extra, value) in self.extras.iter_mut().zip(values) {
            let is_taken = extra.contains_key(&column);
            extra.insert(if is_taken { format!("{}/{column}", self.label) } else { column.clone() }, value);
        }
        Ok(())
    }
}
