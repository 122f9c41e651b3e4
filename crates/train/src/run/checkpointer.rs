//! When a run saves a checkpoint, and when it stops. All ranks decide it together.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use pistar_data::Tokenizer;
use pistar_methods::Ranks;
use pistar_model::Resumable;
use serde_json::Value;

use crate::config::{SaveStrategy, Saving};
use crate::disk;
use crate::events::{Event, Observers, Requests};
use crate::folder::{CheckpointState, Checkpoints, Milestone, Retention};
use crate::ranks::fail_together;

/// The error of a run that an observer asked to stop. It has saved a checkpoint.
#[derive(Debug, thiserror::Error)]
#[error("the run was stopped, and can be resumed")]
pub struct Stopped;

/// A point between two steps, at which a checkpoint can be saved.
#[derive(Clone, Copy)]
pub struct Boundary {
    pub milestone: Milestone,
    pub ends_epoch: bool,
    pub status: StepStatus,
    /// What the observers of any rank have asked for.
    pub requests: Requests,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StepStatus {
    Applied,
    /// The step skipped an update that was not finite. Checkpoints of such steps would push out better ones.
    Skipped,
    /// Too many steps in a row skipped their update. A checkpoint is saved, and older ones are not pruned.
    Diverged,
    Last,
}

pub struct Checkpointer<'a> {
    pub checkpoints: Checkpoints,
    /// What the stage prepared before its first step, which every checkpoint holds.
    pub preparation: Value,
    /// The models in training, each with its folder within a checkpoint.
    models: Vec<(PathBuf, Box<dyn Resumable>)>,
    /// The trained model's tokenizer, which is saved so that a checkpoint loads as a model.
    tokenizer: Option<Arc<Tokenizer>>,
    settings: Saving,
    /// The run's number of steps, once that is known.
    pub steps: u64,
    ranks: &'a dyn Ranks,
    observers: &'a Observers,
    last_saved: Instant,
    /// The latest checkpoint of this run.
    pub latest: Option<Milestone>,
    /// The one whose model is to be saved at the end. It is written whatever the settings are, and never pruned.
    pub best: Option<Milestone>,
}

impl<'a> Checkpointer<'a> {
    pub fn new(home: &Path, settings: Saving, ranks: &'a dyn Ranks, observers: &'a Observers) -> Self {
        Self {
            checkpoints: Checkpoints::of(home),
            preparation: Value::Null,
            models: Vec::new(),
            tokenizer: None,
            settings,
            steps: 0,
            ranks,
            observers,
            last_saved: Instant::now(),
            latest: None,
            best: None,
        }
    }

    pub fn keep_model(&mut self, subfolder: &str, model: impl Resumable + 'static) {
        self.models.push((subfolder.into(), Box::new(model)));
    }

    pub fn keep_tokenizer(&mut self, tokenizer: Arc<Tokenizer>) {
        self.tokenizer = Some(tokenizer);
    }

    /// Saves a checkpoint if one is due. Fails with `Stopped` if the run has been asked to stop, and isn't over anyway.
    pub fn save_if_due(
        &mut self,
        boundary: Boundary,
        state: impl FnOnce(&Value) -> Result<CheckpointState>,
    ) -> Result<()> {
        let Boundary { milestone, status, requests, .. } = boundary;
        let interval = Duration::from_secs(60 * u64::from(self.settings.save_minutes));
        let is_late = self.ranks.gather(self.last_saved.elapsed() >= interval)?.contains(&true);
        let is_scheduled = self.is_scheduled(boundary);
        let is_due = match status {
            StepStatus::Applied => is_scheduled || is_late,
            StepStatus::Skipped => false,
            StepStatus::Diverged | StepStatus::Last => true,
        };
        let stops = requests.stop && matches!(status, StepStatus::Applied | StepStatus::Skipped);
        let is_needed = stops || requests.save || self.best == Some(milestone);
        if is_needed || (is_due && self.settings.save_strategy != SaveStrategy::No) {
            self.save(milestone, is_scheduled || requests.save, state)?;
            if matches!(status, StepStatus::Applied | StepStatus::Last) {
                self.prune(2)?;
            }
        }
        if stops { Err(Stopped.into()) } else { Ok(()) }
    }

    /// Saves the work that was done before a reward failed, whatever the settings are, and gives back the error.
    /// After any other error, the models may be in the middle of a step, or other ranks may have gone on.
    pub fn rescue(
        &mut self,
        error: pistar_methods::Error,
        milestone: Milestone,
        state: impl FnOnce(&Value) -> Result<CheckpointState>,
    ) -> anyhow::Error {
        let has_work = !matches!(milestone, Milestone::Prompts(0) | Milestone::Step(0));
        if has_work
            && matches!(error, pistar_methods::Error::RewardFailed(_))
            && let Err(unsaved) = self.save(milestone, false, state)
        {
            return anyhow::Error::from(error).context(format!("{unsaved:#}; the run had failed"));
        }
        error.into()
    }

    /// `is_kept` spares it from pruning.
    fn save(
        &mut self,
        milestone: Milestone,
        is_kept: bool,
        state: impl FnOnce(&Value) -> Result<CheckpointState>,
    ) -> Result<()> {
        if self.latest != Some(milestone) {
            let state =
                if self.ranks.rank() == 0 { state(&self.preparation)? } else { CheckpointState::default() };
            self.checkpoints
                .write(self.ranks, milestone, is_kept, state, |folder| self.store_models(folder))?;
            self.latest = Some(milestone);
            self.last_saved = Instant::now();
            self.observers.emit(Event::CheckpointSaved(&self.checkpoints.path(milestone)));
        }
        Ok(())
    }

    fn is_scheduled(&self, boundary: Boundary) -> bool {
        match (self.settings.save_strategy, boundary.milestone) {
            (SaveStrategy::Steps, Milestone::Step(step)) => {
                self.settings.save_steps.is_some_and(|every| step % every.of(self.steps) == 0)
            }
            (SaveStrategy::Epoch, _) => boundary.ends_epoch,
            _ => false,
        }
    }

    /// Goes on after a failure, since the other ranks wait for this one at each model.
    fn store_models(&self, checkpoint: &Path) -> Result<()> {
        let tokenizer = self.tokenizer.as_ref().filter(|_| self.ranks.rank() == 0);
        let mut outcome = tokenizer.map_or(Ok(()), |tokenizer| Ok(tokenizer.save(checkpoint)?));
        for (subfolder, model) in &self.models {
            let folder = checkpoint.join(subfolder);
            outcome = outcome.and_then(|()| disk::create_folder(&folder));
            outcome = outcome.and_then(|()| Ok(model.store(&folder)?));
            model.finish_saving()?;
        }
        outcome
    }

    /// Gives the models in training the weights that they had then.
    pub fn restore(&mut self, milestone: Milestone) -> Result<()> {
        let checkpoint = self.checkpoints.path(milestone);
        let mut models = self.models.iter_mut();
        let restored = models.try_for_each(|(subfolder, model)| model.restore(&checkpoint.join(subfolder)));
        fail_together(self.ranks, restored.map_err(Into::into))
    }

    /// `latest` applies unless the user has set a limit.
    pub fn prune(&self, latest: usize) -> Result<()> {
        let retention = match self.settings.save_total_limit {
            Some(limit) => Retention::Latest(limit.get()),
            None => Retention::ScheduledAndLatest(latest),
        };
        let pruned =
            if self.ranks.rank() == 0 { self.checkpoints.prune(retention, self.best) } else { Ok(()) };
        fail_together(self.ranks, pruned)
    }
}
