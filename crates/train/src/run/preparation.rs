//! Checkpoints for a stage that makes its own training rows before its first step.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::checkpointer::{Boundary, StepStatus};
use super::supervisor::requests_of_all;
use super::training::{Run, stored_or_default};
use crate::events::Requests;
use crate::folder::{CheckpointState, Milestone};

impl Run<'_> {
    /// What the stage had made when the run was interrupted.
    pub fn resumed_preparation<T: Default + DeserializeOwned>(&mut self) -> Result<T> {
        stored_or_default(self.checkpointer.preparation.take())
    }

    /// Saves what has been made of the first `prompts_done` prompts if a checkpoint is due, and stops if asked to.
    pub fn preparation_advanced(&mut self, prompts_done: usize, preparation: &impl Serialize) -> Result<()> {
        self.save_preparation_if_due(prompts_done, StepStatus::Applied, preparation)
    }

    /// Saves it if that can be done, and gives back the error.
    pub fn preparation_failed(
        &mut self,
        error: pistar_methods::Error,
        prompts_done: usize,
        preparation: &impl Serialize,
    ) -> anyhow::Error {
        self.checkpointer.rescue(error, Milestone::Prompts(prompts_done as u64), |_| {
            CheckpointState::preparing(preparation)
        })
    }

    /// Saves it. Every later checkpoint holds it too.
    pub fn preparation_ended(&mut self, prompts_done: usize, preparation: &impl Serialize) -> Result<()> {
        if !self.has_taken_steps() {
            self.save_preparation_if_due(prompts_done, StepStatus::Last, preparation)?;
        }
        self.checkpointer.preparation = serde_json::to_value(preparation)?;
        Ok(())
    }

    fn save_preparation_if_due(
        &mut self,
        prompts_done: usize,
        status: StepStatus,
        preparation: &impl Serialize,
    ) -> Result<()> {
        let milestone = Milestone::Prompts(prompts_done as u64);
        // After the last prompts, requests are left for the first step.
        let is_last = status == StepStatus::Last;
        let requests =
            if is_last { Requests::default() } else { requests_of_all(self.observers, self.ranks)? };
        let boundary = Boundary { milestone, ends_epoch: false, status, requests };
        self.checkpointer.save_if_due(boundary, |_| CheckpointState::preparing(preparation))
    }
}
