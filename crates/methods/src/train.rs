//! The one loop that runs every method.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::error::require;
use crate::order::RowStream;
use crate::ranks::in_groups;
use crate::{Error, Plan, Purpose, RandomKey, Ranks, Result, Step, StepReport};

const MAX_SKIPPED_IN_A_ROW: u32 = 5;

/// A training method, as the loop sees it.
pub trait Algorithm {
    /// What the method carries from step to step, besides its models.
    type State: Default + Serialize + DeserializeOwned;
    type Model;

    /// The model being trained.
    fn model(&self) -> &Self::Model;

    /// The number of training rows.
    fn rows(&self) -> usize;

    /// How many of a batch's items come from one row.
    fn group_size(&self) -> usize {
        1
    }

    /// About how many tokens a training row brings, for sharing a step between ranks.
    fn estimated_tokens(&self, _row: usize) -> usize {
        1
    }

    /// Refuses settings that can't work.
    fn check(&self, plan: &Plan) -> Result<()> {
        plan.check(self.group_size())
    }

    /// Trains on `step.rows`.
    fn step(&mut self, state: &mut Self::State, step: &mut Step) -> Result<()>;

    /// The number of held-out rows.
    fn held_out_rows(&self) -> usize;

    /// Measures the model on `step.rows` of the held-out rows. The loop puts `eval_` before its metrics'
    /// names.
    fn evaluate(&self, step: &mut Step) -> Result<()>;
}

/// All of a run's state apart from its models. Random keys follow from the seed and the step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunState<S> {
    pub steps_done: u64,
    pub rows_seen: u64,
    /// Updates whose loss or gradient was not finite.
    pub skipped_updates: u64,
    pub skipped_in_a_row: u32,
    /// Steps that left the model as it was, by skipping their updates or by the schedule.
    #[serde(default)]
    pub idle_steps: u64,
    pub method: S,
}

/// How the loop's caller follows a run: to log it, save it, or stop it.
pub trait Callbacks<M: Algorithm> {
    /// Called after each step.
    fn stepped(&mut self, method: &M, state: &RunState<M::State>, report: StepReport) -> Result<()>;

    /// Called next, for the steps that end with an evaluation.
    fn evaluated(&mut self, _state: &RunState<M::State>, _report: StepReport) -> Result<()> {
        Ok(())
    }

    /// Called last, when `state` and the models are all that a resumed run needs. `Break` stops the run.
    fn between_steps(&mut self, _method: &M, _state: &RunState<M::State>) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }
}

impl<M: Algorithm, F: FnMut(&M, &RunState<M::State>, StepReport)> Callbacks<M> for F {
    fn stepped(&mut self, method: &M, state: &RunState<M::State>, report: StepReport) -> Result<()> {
        self(method, state, report);
        Ok(())
    }
}

/// Takes a run from `state` to the end of the plan, or to where a callback stops it.
pub fn train<M: Algorithm>(
    method: &mut M,
    plan: &Plan,
    state: &mut RunState<M::State>,
    ranks: &dyn Ranks,
    callbacks: &mut impl Callbacks<M>,
) -> Result<()> {
    let rows = method.rows();
    let group = method.group_size();
    method.check(plan)?;
    if rows == 0 {
        return Err(Error::NoRows);
    }
    let total = plan.total_steps(rows, group);
    require(
        total > 1 || plan.schedule.warmup_steps == 0,
        "the run has one step, and a warm-up gives the first step a learning rate of 0, so nothing would be learnt",
        "give [[warmup_steps=0]] and [[warmup_ratio=0]], or take more steps",
    )?;
    let shuffle = plan.shuffle.then(|| RandomKey::new(plan.seed, Purpose::DataOrder));
    let mut stream = RowStream::new(rows, shuffle);

    while state.steps_done < total && !state.has_diverged() {
        let batch = stream.take(state.rows_seen, plan.rows_in_step(state.rows_seen, rows, group));
        let rate_factor = plan.schedule.factor(state.steps_done, total);
        let places = ranks.share(batch.iter().map(|&row| method.estimated_tokens(row)));
        let own_rows: Vec<usize> = places.iter().map(|&place| batch[place]).collect();
        let mut step =
            Step { done: state.steps_done, rate_factor, ..Step::new(&own_rows, &places, plan, ranks) };
        method.step(&mut state.method, &mut step)?;

        state.steps_done += 1;
        state.rows_seen += batch.len() as u64;
        state.count_skipped(&step.applied);
        let has_skipped_all = step.applied.contains(&false) && !step.has_updated_model;
        state.idle_steps += u64::from(has_skipped_all || rate_factor == 0.0);
        step.record("learning_rate", plan.schedule.peak * step.policy_rate_share * rate_factor);
        step.record("epoch", state.rows_seen as f64 / rows as f64);
        if state.skipped_updates > 0 {
            step.record("skipped_updates", state.skipped_updates as f64);
        }

        callbacks.stepped(method, state, gather_report(step, group)?)?;
        if plan.evaluates_after(state.steps_done, total)
            && method.held_out_rows() > 0
            && !state.has_diverged()
        {
            callbacks.evaluated(state, evaluate(method, plan, ranks)?)?;
        }
        if callbacks.between_steps(method, state)?.is_break() {
            break;
        }
    }
    if state.has_diverged() {
        return Err(Error::Diverged { steps: state.skipped_in_a_row, last: state.steps_done });
    }
    if state.idle_steps == total {
        return Err(Error::NeverUpdated);
    }
    Ok(())
}

/// Measures the model on all held-out rows. Every evaluation of a run uses the same random numbers, so
/// differences between two of them come from the model.
pub fn evaluate<M: Algorithm>(method: &M, plan: &Plan, ranks: &dyn Ranks) -> Result<StepReport> {
    let rows = ranks.share(std::iter::repeat_n(1, method.held_out_rows()));
    let mut step = Step::new(&rows, &rows, plan, ranks);
    method.evaluate(&mut step)?;
    step.report.metrics =
        step.report.metrics.into_iter().map(|(name, value)| (format!("eval_{name}"), value)).collect();
    gather_report(step, 1)
}

/// The step's report, with all ranks' samples in it. Each row has `group` samples.
fn gather_report(mut step: Step, group: usize) -> Result<StepReport> {
    let own = std::mem::take(&mut step.report.samples);
    let samples = step.ranks.reunite(in_groups(step.places, group).zip(own).collect())?;
    Ok(StepReport { samples, ..step.report })
}

impl<S> RunState<S> {
    /// Whether so many steps in a row skipped an update that the run must end.
    pub fn has_diverged(&self) -> bool {
        self.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW
    }

    fn count_skipped(&mut self, applied: &[bool]) {
        let skipped = applied.iter().filter(|&&applied| !applied).count() as u32;
        self.skipped_updates += u64::from(skipped);
        // Counted by step, because a critic's good updates would otherwise hide a policy's skipped ones.
        self.skipped_in_a_row = if skipped == 0 { 0 } else { self.skipped_in_a_row + 1 };
    }
}
