//! The one loop that runs every method.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::order::RowStream;
use crate::ranks::in_groups;
use crate::{Error, Plan, Purpose, RandomKey, Ranks, Report, Result, Step};

const MOST_SKIPPED_IN_A_ROW: u32 = 5;

pub trait Algorithm {
    /// What the method carries from step to step, besides its models.
    type State: Default + Serialize + DeserializeOwned;
    type Model;

    /// The model that the run is for.
    fn model(&self) -> &Self::Model;

    /// The number of training rows.
    fn rows(&self) -> usize;

    /// How many of a batch's items come from one row.
    fn group(&self) -> usize {
        1
    }

    /// About how many tokens a training row brings, for sharing a step between ranks.
    fn cost(&self, _row: usize) -> usize {
        1
    }

    /// Refuses settings that can't work.
    fn check(&self, plan: &Plan) -> Result<()> {
        plan.check(self.group())
    }

    /// Trains on `step.rows`.
    fn step(&mut self, state: &mut Self::State, step: &mut Step) -> Result<()>;

    /// The number of held-out rows.
    fn held_out_rows(&self) -> usize;

    /// Measures the model on `step.rows` of the held-out rows. The loop puts `eval_` before its metrics' names.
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
    pub method: S,
}

/// Whoever runs the loop: it logs, saves, and says when to stop.
pub trait Callbacks<M: Algorithm> {
    /// Called after each step.
    fn stepped(&mut self, method: &M, state: &RunState<M::State>, report: Report) -> Result<()>;

    /// Called next, for the steps that end with an evaluation.
    fn evaluated(&mut self, _state: &RunState<M::State>, _report: Report) -> Result<()> {
        Ok(())
    }

    /// Called last, when `state` and the models are all that `train` needs to go on. Breaking ends the run there.
    fn between_steps(&mut self, _method: &M, _state: &RunState<M::State>) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }
}

impl<M: Algorithm, F: FnMut(&M, &RunState<M::State>, Report)> Callbacks<M> for F {
    fn stepped(&mut self, method: &M, state: &RunState<M::State>, report: Report) -> Result<()> {
        self(method, state, report);
        Ok(())
    }
}

/// Takes a run from `state` to the end of the plan, or to where the host stops it.
pub fn train<M: Algorithm>(
    method: &mut M,
    plan: &Plan,
    state: &mut RunState<M::State>,
    ranks: &dyn Ranks,
    host: &mut impl Callbacks<M>,
) -> Result<()> {
    let (rows, group) = (method.rows(), method.group());
    method.check(plan)?;
    if rows == 0 {
        return Err(Error::NoRows);
    }
    let total = plan.total_steps(rows, group);
    let mut stream =
        RowStream::new(rows, plan.shuffle.then(|| RandomKey::new(plan.seed, Purpose::DataOrder)));

    while state.steps_done < total && !state.has_diverged() {
        let batch = stream.take(state.rows_seen, plan.rows_in_step(state.rows_seen, rows, group));
        let rate_factor = plan.schedule.factor(state.steps_done, total);
        let places = ranks.share(batch.iter().map(|&row| method.cost(row)));
        let own: Vec<usize> = places.iter().map(|&place| batch[place]).collect();
        let mut step = Step { done: state.steps_done, rate_factor, ..begin(&own, &places, plan, ranks) };
        method.step(&mut state.method, &mut step)?;

        state.steps_done += 1;
        state.rows_seen += batch.len() as u64;
        state.count_skipped(&step.applied);
        step.record("learning_rate", plan.schedule.peak * rate_factor);
        step.record("epoch", state.rows_seen as f64 / rows as f64);
        if state.skipped_updates > 0 {
            step.record("skipped_updates", state.skipped_updates as f64);
        }

        host.stepped(method, state, whole_report(step, group)?)?;
        if plan.evaluates_after(state.steps_done, total)
            && method.held_out_rows() > 0
            && !state.has_diverged()
        {
            host.evaluated(state, evaluate(method, plan, ranks)?)?;
        }
        if host.between_steps(method, state)?.is_break() {
            break;
        }
    }
    if state.has_diverged() {
        return Err(Error::Diverged { steps: state.skipped_in_a_row, last: state.steps_done });
    }
    Ok(())
}

/// Measures the model on all held-out rows. Every evaluation of a run uses the same random numbers, so
/// differences between two of them come from the model.
pub fn evaluate<M: Algorithm>(method: &M, plan: &Plan, ranks: &dyn Ranks) -> Result<Report> {
    let rows = ranks.share(std::iter::repeat_n(1, method.held_out_rows()));
    let mut step = begin(&rows, &rows, plan, ranks);
    method.evaluate(&mut step)?;
    step.report.metrics =
        step.report.metrics.into_iter().map(|(name, value)| (format!("eval_{name}"), value)).collect();
    whole_report(step, 1)
}

fn begin<'a>(rows: &'a [usize], places: &'a [usize], plan: &'a Plan, ranks: &'a dyn Ranks) -> Step<'a> {
    let (report, applied) = (Report::default(), Vec::new());
    Step { done: 0, rows, places, plan, ranks, rate_factor: 0.0, report, applied }
}

/// With all ranks' samples, of which each row has `group`.
fn whole_report(mut step: Step, group: usize) -> Result<Report> {
    let own = std::mem::take(&mut step.report.samples);
    let samples = step.ranks.reunite(in_groups(step.places, group).zip(own).collect())?;
    Ok(Report { samples, ..step.report })
}

impl<S> RunState<S> {
    /// Whether so many steps in a row skipped an update that the run must end.
    pub fn has_diverged(&self) -> bool {
        self.skipped_in_a_row >= MOST_SKIPPED_IN_A_ROW
    }

    fn count_skipped(&mut self, applied: &[bool]) {
        let skipped = applied.iter().filter(|&&applied| !applied).count() as u32;
        self.skipped_updates += u64::from(skipped);
        // Counted by step, since a sound critic's updates would otherwise hide a broken policy's.
        self.skipped_in_a_row = if skipped == 0 { 0 } else { self.skipped_in_a_row + 1 };
    }
}
