//! What the loop hands a method for one step, and what the method hands back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ranks::in_groups;
use crate::{Learner, Moments, Plan, Purpose, RandomKey, Ranks, Result, Sequence, Trajectory, Update};

/// What a step or an evaluation measured.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepReport {
    pub metrics: BTreeMap<String, f64>,
    /// Empty unless the method samples.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// Format 1 stores this field as `episode`.
    #[serde(rename = "episode")]
    pub trajectory: Trajectory,
    pub reward: Option<f64>,
    /// The response's log-probability under the policy, minus that under the reference or teacher.
    pub kl: f64,
}

/// One step of training, or one evaluation.
pub struct Step<'a> {
    /// How many steps came before this one.
    pub done: u64,
    /// This rank's rows, as indices into the method's data.
    pub rows: &'a [usize],
    /// The index of each of those rows in the whole batch, over all ranks.
    pub places: &'a [usize],
    pub plan: &'a Plan,
    pub ranks: &'a dyn Ranks,
    /// The share of the peak learning rate that applies.
    pub(crate) rate_factor: f64,
    /// A further factor on the rate, which `update` applies and `update_at` doesn't.
    pub(crate) policy_rate_share: f64,
    /// Whether `update` has applied a gradient other than zero, at a rate other than zero.
    pub(crate) has_moved_policy: bool,
    pub(crate) report: StepReport,
    /// For each update, whether it was finite and so applied.
    pub(crate) applied: Vec<bool>,
    /// Whether one of the main model's updates was.
    pub(crate) has_updated_model: bool,
}

impl<'a> Step<'a> {
    /// A step at the start of a run, with a learning rate of zero.
    pub(crate) fn new(rows: &'a [usize], places: &'a [usize], plan: &'a Plan, ranks: &'a dyn Ranks) -> Self {
        Self {
            done: 0,
            rows,
            places,
            plan,
            ranks,
            rate_factor: 0.0,
            policy_rate_share: 1.0,
            has_moved_policy: false,
            report: StepReport::default(),
            applied: Vec::new(),
            has_updated_model: false,
        }
    }

    /// The key of this step's random numbers for `purpose`.
    pub fn key(&self, purpose: Purpose) -> RandomKey {
        RandomKey::new(self.plan.seed, purpose).at_step(self.done)
    }

    /// This rank's rows of `data`.
    pub fn select<'data, T>(&self, data: &'data [T]) -> Vec<&'data T> {
        self.rows.iter().map(|&row| &data[row]).collect()
    }

    /// Shuffles all ranks' items, splits them into `count` minibatches, and returns this rank's part of each.
    ///
    /// `own` holds this rank's items, `group` for each row. There are never more minibatches than items.
    pub fn minibatches<'own, T>(
        &self,
        own: &'own [T],
        group: usize,
        count: usize,
        epoch: usize,
    ) -> Result<Vec<Vec<&'own T>>> {
        let own_places: Vec<usize> = in_groups(self.places, group).collect();
        let item_count = self.total(own.len())? as usize;
        let order = self.key(Purpose::Minibatches).at_index(epoch).permutation(item_count);
        let mut minibatches = vec![Vec::new(); count.min(item_count)];
        for (position, place) in order.iter().enumerate() {
            if let Ok(index) = own_places.binary_search(place) {
                minibatches[position % count].push(&own[index]);
            }
        }
        Ok(minibatches)
    }

    /// The sum of a count over all ranks. Losses divide by these, so no loss is a mean of means.
    pub fn total(&self, local: usize) -> Result<f64> {
        self.sum(local as f64)
    }

    /// The sum of a number over all ranks.
    pub fn sum(&self, local: f64) -> Result<f64> {
        self.ranks.sum(local)
    }

    pub fn record(&mut self, name: &str, value: f64) {
        self.report.metrics.insert(name.into(), value);
    }

    /// Records the mean over all ranks, and returns it.
    pub fn record_mean(&mut self, name: &'static str, local: Moments) -> Result<f64> {
        let mean = local.across_ranks(self.ranks)?.mean();
        self.record(name, mean);
        Ok(mean)
    }

    /// Records how many tokens all ranks' sequences hold, prompts included.
    pub fn record_tokens<'s>(
        &mut self,
        name: &'static str,
        sequences: impl IntoIterator<Item = &'s Sequence>,
    ) -> Result<()> {
        let tokens = self.total(sequences.into_iter().map(|sequence| sequence.tokens().len()).sum())?;
        self.record(name, tokens);
        Ok(())
    }

    /// The number of trained tokens in all ranks' sequences.
    pub fn trained_tokens(&self, sequences: &[&Sequence]) -> Result<f64> {
        self.total(sequences.iter().map(|sequence| sequence.trained_count()).sum())
    }

    /// Clips and applies the gradient that `learner` holds, unless it or the loss is not finite.
    /// Returns the gradient's norm before clipping.
    pub fn update(&mut self, learner: &mut dyn Learner, loss: f64) -> Result<f64> {
        let peak_rate = self.plan.schedule.peak * self.policy_rate_share;
        if let Some(loss) = learner.router_loss() {
            self.record("aux_loss", loss);
        }
        let norm = self.update_at(peak_rate, learner, loss)?;
        let was_applied = self.applied.last() == Some(&true);
        self.has_updated_model |= was_applied;
        self.has_moved_policy |= was_applied && norm > 0.0 && peak_rate * self.rate_factor > 0.0;
        Ok(norm)
    }

    /// As `update`, for a model with a peak learning rate of its own.
    pub fn update_at(&mut self, peak_rate: f64, learner: &mut dyn Learner, loss: f64) -> Result<f64> {
        let norm = self.sum(learner.gradient_norm()?.powi(2))?.sqrt();
        let is_finite = loss.is_finite() && norm.is_finite();
        if is_finite {
            learner.step(Update {
                optimizer: self.plan.optimizer,
                learning_rate: peak_rate * self.rate_factor,
                weight_decay: self.plan.weight_decay,
                gradient_scale: Update::clipping(norm, self.plan.max_grad_norm),
            })?;
        } else {
            learner.discard_gradient();
        }
        self.applied.push(is_finite);
        Ok(norm)
    }
}
