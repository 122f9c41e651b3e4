//! The training loop's host: rank 0 logs each step, and all ranks save and stop together.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::Result;
use pistar_data::Tokenizer;
use pistar_methods::{Error, Host, Method, Report, RunState};
use pistar_model::Resumable;
use serde_json::Value;

use super::checkpoints::{Milestone, State};
use super::interrupts::Stopped;
use super::monitor::Monitor;
use super::saver::{Course, Pause, Saver};
use crate::disk;
use crate::ranks;

pub const CRITIC: &str = "critic";

/// A method whose models can be saved.
pub trait Trainer: Method<Model: Resumable> {
    fn critic(&self) -> Option<&dyn Resumable> {
        None
    }
}

pub struct Supervisor<'a> {
    pub monitor: Option<Monitor<'a>>,
    pub saver: &'a mut Saver,
    pub tokenizer: &'a Tokenizer,
    /// Rejection sampling's state, which every checkpoint holds.
    pub collection: &'a Value,
    pub steps: u64,
    pub epochs_done: u64,
    pub stopped: Option<Stopped>,
}

impl Supervisor<'_> {
    fn pause<M: Trainer>(&mut self, method: &M, state: &RunState<M::State>) -> Result<()> {
        let (epochs, collection, tokenizer) =
            (state.rows_seen / method.rows() as u64, self.collection, self.tokenizer);
        let course = match state.skipped_in_a_row {
            _ if state.has_diverged() => Course::Diverges,
            _ if state.steps_done == self.steps => Course::Ends,
            0 => Course::GoesOn,
            _ => Course::Falters,
        };
        let ends_epoch = std::mem::replace(&mut self.epochs_done, epochs) < epochs;
        let stored = || {
            Ok(State {
                training: serde_json::to_value(state)?,
                collection: collection.clone(),
                ..State::default()
            })
        };
        let store = |folder: &Path| {
            if ranks::all().rank() == 0 {
                tokenizer.save(folder)?;
            }
            if let Some(critic) = method.critic() {
                disk::create_folder(&folder.join(CRITIC))?;
                critic.store(&folder.join(CRITIC))?;
            }
            Ok(method.model().store(folder)?)
        };
        self.stopped = self.saver.pause(
            Pause { milestone: Milestone::Step(state.steps_done), ends_epoch, course },
            stored,
            store,
        )?;
        self.monitor.iter_mut().for_each(Monitor::begin_step);
        Ok(())
    }

    fn log(&mut self, write: impl FnOnce(&mut Monitor) -> Result<()>) -> pistar_methods::Result<()> {
        self.monitor.as_mut().map_or(Ok(()), write).map_err(Error::external)
    }
}

impl<M: Trainer> Host<M> for Supervisor<'_> {
    fn stepped(&mut self, _: &M, state: &RunState<M::State>, report: Report) -> pistar_methods::Result<()> {
        self.log(|monitor| monitor.see_step(state.steps_done, &report))
    }

    fn evaluated(&mut self, state: &RunState<M::State>, report: Report) -> pistar_methods::Result<()> {
        self.log(|monitor| monitor.see_evaluation(state.steps_done, &report))
    }

    fn between_steps(
        &mut self,
        method: &M,
        state: &RunState<M::State>,
    ) -> pistar_methods::Result<ControlFlow<()>> {
        self.log(|monitor| monitor.end_step())?;
        self.pause(method, state).map_err(Error::external)?;
        Ok(if self.stopped.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}
