//! When a run saves a checkpoint, and when it stops. All ranks decide it together.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::checkpoints::{Checkpoints, Keeping, Milestone, State};
use super::interrupts::{Interrupts, Stopped};
use super::logs::Logs;
use crate::ranks::{self, together};
use crate::settings::{Saving, Strategy};

/// A point between two steps.
#[derive(Clone, Copy)]
pub struct Pause {
    pub milestone: Milestone,
    pub ends_epoch: bool,
    pub course: Course,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Course {
    GoesOn,
    /// The last update was not finite. Checkpoints of such steps would push out those of better times.
    Falters,
    /// Too many have not been. Its weights may be past saving, so it pushes out no checkpoint either.
    Diverges,
    Ends,
}

pub struct Saver {
    pub checkpoints: Checkpoints,
    settings: Saving,
    /// Rank 0's.
    logs: Option<Logs>,
    last_saved: Instant,
    interrupts: Interrupts,
}

impl Saver {
    pub fn new(home: &Path, settings: Saving, logs: Option<Logs>) -> Self {
        let (checkpoints, interrupts) = (Checkpoints::of(home), Interrupts::hold());
        Self { checkpoints, settings, logs, last_saved: Instant::now(), interrupts }
    }

    /// Saves a checkpoint if one is due, and says whether the run has been asked to stop.
    pub fn pause(
        &mut self,
        Pause { milestone, ends_epoch, course }: Pause,
        state: impl FnOnce() -> Result<State>,
        store: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Option<Stopped>> {
        let Saving { save_strategy, save_steps, save_minutes, .. } = self.settings;
        let is_late = self.last_saved.elapsed() >= Duration::from_secs(60 * u64::from(save_minutes));
        let all = ranks::all().gather((self.interrupts.received(), is_late))?;
        let stopped = all
            .iter()
            .find_map(|(signal, _)| signal.map(Stopped))
            .filter(|_| course == Course::GoesOn || course == Course::Falters);
        let is_scheduled = match (save_strategy, milestone) {
            (Strategy::Steps, Milestone::Step(step)) => save_steps.is_some_and(|every| step % every == 0),
            (Strategy::Epoch, _) => ends_epoch,
            _ => false,
        };
        let is_due = match course {
            Course::GoesOn => is_scheduled || all.iter().any(|&(_, is_late)| is_late),
            Course::Falters => false,
            Course::Diverges | Course::Ends => true,
        };
        if stopped.is_some() || (is_due && save_strategy != Strategy::No) {
            let state = if self.logs.is_some() { state()? } else { State::default() };
            self.checkpoints.write(milestone, is_scheduled, state, self.logs.as_ref(), store)?;
            if matches!(course, Course::GoesOn | Course::Ends) {
                self.prune(2)?;
            }
            self.last_saved = Instant::now();
        }
        Ok(stopped)
    }

    /// `latest` applies unless the user has set a limit.
    pub fn prune(&self, latest: usize) -> Result<()> {
        let keeping = self
            .settings
            .save_total_limit
            .map_or(Keeping::ScheduledAnd(latest), |limit| Keeping::Only(limit.get()));
        together(self.logs.as_ref().map_or(Ok(()), |_| self.checkpoints.prune(keeping))).map(drop)
    }
}
