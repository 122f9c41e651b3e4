//! What happens between two steps of the training loop: logging, what observers have asked for, and checkpoints.

use std::ops::ControlFlow;

use anyhow::Result;
use pistar_methods::{Algorithm, Callbacks, Error, Plan, Ranks, RunState, StepReport};
use serde::Serialize;
use serde_json::Value;

use super::best::BestTracker;
use super::checkpointer::{Boundary, Checkpointer, StepStatus};
use super::logger::Logger;
use crate::events::{Observers, Requests};
use crate::folder::{CheckpointState, Milestone};
use crate::session::PlanLoader;

pub struct Supervisor<'a, 'run> {
    pub logger: Logger<'a>,
    pub checkpointer: &'a mut Checkpointer<'run>,
    pub loader: &'a PlanLoader,
    pub observers: &'a Observers,
    pub ranks: &'a dyn Ranks,
    pub plan: &'a Plan,
    pub steps: u64,
    pub epochs_done: u64,
    pub evaluates_every_epoch: bool,
    pub tracker: &'a mut BestTracker,
    /// Why the loop was told to end early, unless the run is to finish as usual.
    pub interruption: Option<anyhow::Error>,
}

/// What any rank's observers have asked for since the last call.
pub fn requests_of_all(observers: &Observers, ranks: &dyn Ranks) -> Result<Requests> {
    let all = ranks.gather(observers.take_requests()?)?;
    Ok(all.into_iter().fold(Requests::default(), Requests::or))
}

impl Supervisor<'_, '_> {
    /// Trains from `state` to the end. `unfinished_line` is the checkpoint's, in a resumed run.
    pub fn train<A: Algorithm>(
        &mut self,
        algorithm: &mut A,
        state: &mut RunState<A::State>,
        unfinished_line: Option<Value>,
    ) -> Result<()> {
        if let Some(line) = unfinished_line {
            self.logger.line = line;
            self.evaluate(algorithm, state)?;
            self.end_line()?;
        }
        self.checkpointer.best = self.tracker.step_to_keep().map(Milestone::Step);
        if self.tracker.has_lost_patience() {
            return Ok(());
        }
        if state.steps_done < self.steps {
            self.logger.begin_step();
        }
        let outcome = pistar_methods::train(algorithm, self.plan, state, self.ranks, self);
        self.interruption.take().map_or(Ok(()), Err)?;
        outcome.map_err(|error| self.rescue(error, state))
    }

    fn evaluate<A: Algorithm>(&mut self, algorithm: &A, state: &RunState<A::State>) -> Result<()> {
        let report = pistar_methods::evaluate(algorithm, self.plan, self.ranks);
        let report = report.map_err(|error| self.rescue(error, state))?;
        self.logger.evaluated(state.steps_done, &report)
    }

    fn rescue<S: Serialize>(&mut self, error: Error, state: &RunState<S>) -> anyhow::Error {
        let unfinished_line = Some(self.logger.line.take()).filter(|line| !line.is_null());
        let stored =
            |preparation: &Value| Ok(CheckpointState { unfinished_line, ..stored(state, preparation)? });
        self.checkpointer.rescue(error, Milestone::Step(state.steps_done), stored)
    }

    fn end_line(&mut self) -> Result<()> {
        self.tracker.see(&self.logger.line)?;
        self.checkpointer.best = self.tracker.step_to_keep().map(Milestone::Step);
        self.logger.end_step()
    }

    /// Says whether the run goes on.
    fn end_step<A: Algorithm>(&mut self, algorithm: &A, state: &RunState<A::State>) -> Result<bool> {
        let epochs = state.rows_seen / algorithm.rows() as u64;
        let ends_epoch = epochs > self.epochs_done;
        self.epochs_done = epochs;
        self.loader.warn_of_slowdowns(self.observers);

        let mut requests = requests_of_all(self.observers, self.ranks)?;
        let is_due = requests.finish || (ends_epoch && self.evaluates_every_epoch);
        requests.evaluate |= is_due && algorithm.held_out_rows() > 0 && !state.has_diverged();
        if requests.evaluate && algorithm.held_out_rows() == 0 {
            self.observers.warn("an evaluation was asked for, and there is no [[eval_data]]");
        } else if requests.evaluate && !self.plan.evaluates_after(state.steps_done, self.steps) {
            self.evaluate(algorithm, state)?;
        }
        self.end_line()?;
        // What observers make of the evaluation and of the line counts for this step too.
        requests = requests.or(requests_of_all(self.observers, self.ranks)?);

        let is_last = state.steps_done == self.steps || requests.finish || self.tracker.has_lost_patience();
        let status = match state.skipped_in_a_row {
            _ if state.has_diverged() => StepStatus::Diverged,
            _ if is_last => StepStatus::Last,
            0 => StepStatus::Applied,
            _ => StepStatus::Skipped,
        };
        let milestone = Milestone::Step(state.steps_done);
        self.checkpointer
            .save_if_due(Boundary { milestone, ends_epoch, status, requests }, |preparation| {
                stored(state, preparation)
            })?;
        if !is_last {
            self.logger.begin_step();
        }
        Ok(!is_last)
    }
}

fn stored<S: Serialize>(state: &RunState<S>, preparation: &Value) -> Result<CheckpointState> {
    Ok(CheckpointState {
        training: serde_json::to_value(state)?,
        preparation: preparation.clone(),
        ..CheckpointState::default()
    })
}

impl<A: Algorithm> Callbacks<A> for Supervisor<'_, '_> {
    fn stepped(
        &mut self,
        _: &A,
        state: &RunState<A::State>,
        report: StepReport,
    ) -> pistar_methods::Result<()> {
        self.logger.stepped(state.steps_done, &report).map_err(Error::external)
    }

    fn evaluated(&mut self, state: &RunState<A::State>, report: StepReport) -> pistar_methods::Result<()> {
        self.logger.evaluated(state.steps_done, &report).map_err(Error::external)
    }

    fn between_steps(
        &mut self,
        algorithm: &A,
        state: &RunState<A::State>,
    ) -> pistar_methods::Result<ControlFlow<()>> {
        let goes_on = self.end_step(algorithm, state).unwrap_or_else(|error| {
            self.interruption = Some(error);
            false
        });
        Ok(if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }
}
