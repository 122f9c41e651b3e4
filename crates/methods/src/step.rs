//! What the loop hands a method for one step, and what the method hands back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ranks::in_groups;
use crate::{Learner, Moments, Plan, Purpose, RandomKey, Ranks, Result, Sequence, Trajectory, Update};

/// What a step or an evaluation measured.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub metrics: BTreeMap<String, f64>,
    /// For methods that sample.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// Format 1 stores this field as `episode`.
    #[serde(rename = "episode")]
    pub trajectory: Trajectory,
    pub reward: Option<f64>,
    /// The response's log-probability under the policy, less that under the reference or teacher.
    pub kl: f64,
}

/// One step of training, or one evaluation.
pub struct Step<'a> {
    /// How many steps came before this one.
    pub done: u64,
    /// This rank's rows, as indices into the method's data.
    pub rows: &'a [usize],
    /// Where each of those stands among all ranks' rows.
    pub places: &'a [usize],
    pub plan: &'a Plan,
    pub ranks: &'a dyn Ranks,
    /// The share of the peak learning rate that applies.
    pub(crate) rate_factor: f64,
    pub(crate) report: Report,
    /// For each update, whether it was finite and so applied.
    pub(crate) applied: Vec<bool>,
}

impl Step<'_> {
    pub fn key(&self, purpose: Purpose) -> RandomKey {
        RandomKey::new(self.plan.seed, purpose).at_step(self.done)
    }

    pub fn select<'data, T>(&self, data: &'data [T]) -> Vec<&'data T> {
        self.rows.iter().map(|&row| &data[row]).collect()
    }

    /// Shuffles all ranks' items, deals them into `count` minibatches, and gives this rank's part of each.
    /// Each row has `group` items. There are fewer minibatches where there are fewer items than that.
    pub fn minibatches<'own, T>(
        &self,
        own: &'own [T],
        group: usize,
        count: usize,
        epoch: usize,
    ) -> Result<Vec<Vec<&'own T>>> {
        let (places, items) =
            (Vec::from_iter(in_groups(self.places, group)), self.total(own.len())? as usize);
        let order = self.key(Purpose::Minibatches).at_index(epoch).permutation(items);
        let minibatch = |first| {
            let dealt = order.iter().skip(first).step_by(count);
            dealt.filter_map(|place| Some(&own[places.binary_search(place).ok()?])).collect()
        };
        Ok((0..count.min(items)).map(minibatch).collect())
    }

    /// The sum of a count over all ranks. Losses divide by these, so no loss is a mean of means.
    pub fn total(&self, local: usize) -> Result<f64> {
        self.sum(local as f64)
    }

    pub fn sum(&self, local: f64) -> Result<f64> {
        self.ranks.sum(local)
    }

    pub fn record(&mut self, name: &str, value: f64) {
        self.report.metrics.insert(name.into(), value);
    }

    /// Records the mean over all ranks, and returns it.
    pub fn record_mean(&mut self, name: &'static str, local: Moments) -> Result<f64> {
        let mean = local.over(self.ranks)?.mean();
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
        self.update_at(self.plan.schedule.peak, learner, loss)
    }

    /// As `update`, for a model with a peak learning rate of its own.
    pub fn update_at(&mut self, peak_rate: f64, learner: &mut dyn Learner, loss: f64) -> Result<f64> {
        let norm = self.sum(learner.gradient_norm()?.powi(2))?.sqrt();
        let finite = loss.is_finite() && norm.is_finite();
        if finite {
            learner.step(Update {
                learning_rate: peak_rate * self.rate_factor,
                weight_decay: self.plan.weight_decay,
                gradient_scale: self.plan.max_grad_norm.map_or(1.0, |most| (most / (norm + 1e-6)).min(1.0)),
            })?;
        } else {
            learner.discard_gradient();
        }
        self.applied.push(finite);
        Ok(norm)
    }
}
