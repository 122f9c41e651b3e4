//! Paying responses the weighted sum of their rewards.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pistar_methods::{Error, Reward, Rewards, Trajectory};

use super::channel::RewardChannel;
use super::completion::Completion;
use super::context::{Extra, LoggedMetrics, RewardContext, TrainerState};
use super::function::RewardFunction;
use crate::folder::RewardDetails;
use crate::source::{EpisodeRecord, Prompts};

/// One of a run's rewards.
#[derive(Clone)]
pub struct WeightedReward<S> {
    /// As it was given.
    pub name: String,
    /// In the names of its metrics. No two terms have the same.
    pub(super) label: String,
    pub weight: f64,
    pub source: S,
}

impl<S> WeightedReward<S> {
    pub(super) fn with_source<T>(&self, source: T) -> WeightedReward<T> {
        WeightedReward { name: self.name.clone(), label: self.label.clone(), weight: self.weight, source }
    }
}

/// Rewards that are ready to be called.
pub struct WeightedSum {
    pub(super) terms: Vec<WeightedReward<Arc<dyn RewardFunction>>>,
    /// The sum for a typical response, as far as the terms know theirs.
    pub(super) center: f64,
}

/// A batch's rewards, and what was logged in computing them.
pub struct Scores {
    pub rewards: Rewards,
    pub metrics: LoggedMetrics,
    /// One for each response.
    pub extras: Vec<Extra>,
    /// For each response, what each of several rewards gave it.
    parts: Vec<Extra>,
    /// For each response, whether its total has a part that was filled in from other responses.
    pub is_imputed: Vec<bool>,
}

impl Scores {
    /// The totals that were really given.
    pub fn known(&self) -> Vec<Option<f64>> {
        self.rewards
            .totals
            .iter()
            .zip(&self.is_imputed)
            .map(|(&total, is_imputed)| (!is_imputed).then_some(total))
            .collect()
    }
}

impl WeightedSum {
    pub fn score(&self, completions: &[Completion], trainer: &TrainerState) -> Result<Scores> {
        let mut context = RewardContext::new(trainer, completions.len());
        let mut totals: Vec<Option<f64>> = vec![None; completions.len()];
        let mut parts = Vec::new();
        let mut own_parts = vec![Extra::new(); completions.len()];
        for term in &self.terms {
            context.label = &term.label;
            let values = checked_scores(&*term.source, completions, &mut context);
            let values = values.with_context(|| format!("the reward {}", term.name))?;
            for (total, value) in totals.iter_mut().zip(&values) {
                if let Some(value) = value {
                    *total = Some(total.unwrap_or(0.0) + term.weight * value);
                }
            }
            for (own, &value) in own_parts.iter_mut().zip(&values).filter(|_| self.terms.len() > 1) {
                own.insert(term.label.clone(), value.into());
            }
            parts.push((term.label.clone(), values.into_iter().flatten().collect()));
        }
        let paid = |(total, completion): (Option<f64>, &Completion)| {
            let remedy = "return a number for it, or add a reward that applies to such rows";
            let source = completion.row.source();
            total.ok_or_else(|| anyhow!("{source}: every reward gave None for a response\nhint: {remedy}"))
        };
        let totals = totals.into_iter().zip(completions).map(paid).collect::<Result<_>>()?;
        let rewards = Rewards { totals, parts: if parts.len() > 1 { parts } else { Vec::new() } };
        Ok(Scores {
            rewards,
            metrics: context.metrics,
            extras: context.extras,
            parts: own_parts,
            is_imputed: context.is_imputed,
        })
    }

    /// As the methods take a reward, outside a run. What is logged is not kept.
    pub fn for_responses_to(self, prompts: &Prompts) -> impl Reward + '_ {
        ForPrompts { sum: self, prompts, channel: None }
    }

    /// The same, for the run at the other end of `channel`.
    pub(crate) fn in_run(self, prompts: &Prompts, channel: RewardChannel) -> impl Reward + '_ {
        ForPrompts { sum: self, prompts, channel: Some(channel) }
    }
}

fn checked_scores(
    function: &dyn RewardFunction,
    completions: &[Completion],
    context: &mut RewardContext,
) -> Result<Vec<Option<f64>>> {
    // A rank may have no rows.
    if completions.is_empty() {
        return Ok(Vec::new());
    }
    let values = function.score(completions, context)?;
    ensure!(
        values.len() == completions.len(),
        "it gave {} values for {} responses\nhint: give one for each, in order",
        values.len(),
        completions.len()
    );
    for (value, completion) in values.iter().zip(completions) {
        if let Some(bad) = value.filter(|value| !value.is_finite()) {
            let source = completion.row.source();
            bail!("it gave {bad} for a response to {source}\nhint: every reward must be a finite number");
        }
    }
    Ok(values)
}

struct ForPrompts<'a> {
    sum: WeightedSum,
    prompts: &'a Prompts,
    channel: Option<RewardChannel>,
}

impl ForPrompts<'_> {
    fn score(&self, trajectories: &[Trajectory]) -> Result<Rewards> {
        let completions = trajectories.iter().map(|trajectory| Completion::sampled(trajectory, self.prompts));
        let completions = completions.collect::<Result<Vec<_>>>()?;
        let channel = self.channel.clone().unwrap_or_default();
        let mut shared = channel.lock();
        let Scores { rewards, metrics, extras, parts, .. } = self.sum.score(&completions, &shared.trainer)?;
        shared.log.metrics.merge(metrics);
        for (name, value) in completions.iter().flat_map(|one| &one.episode).flat_map(EpisodeRecord::metrics)
        {
            shared.log.metrics.add_value(name.into(), value);
        }
        let details = parts.into_iter().zip(extras).map(|(rewards, extra)| RewardDetails { rewards, extra });
        for ((trajectory, &reward), details) in trajectories.iter().zip(&rewards.totals).zip(details) {
            shared.log.add_details(trajectory, reward, details);
        }
        Ok(rewards)
    }
}

impl Reward for ForPrompts<'_> {
    fn rewards(&self, trajectories: &[Trajectory]) -> pistar_methods::Result<Rewards> {
        self.score(trajectories).map_err(Error::external)
    }

    fn center(&self) -> f64 {
        self.sum.center
    }
}
