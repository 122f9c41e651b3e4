//! How a run ends: with its model saved, or with its folder left in order after an error.

use std::path::Path;

use anyhow::Result;
use pistar_data::Tokenizer;
use pistar_kernels::DType;
use pistar_model::{Head, Resumable};

use super::checkpointer::Stopped;
use super::soundness::{self, BrokenModel};
use super::training::Run;
use crate::events::Event;
use crate::folder::layout::REPORT;
use crate::folder::{RunFolder, Status, Verdict};
use crate::ranks::fail_together;
use crate::session::CausalHandle;

impl Run<'_> {
    pub fn save_policy(&self, policy: &CausalHandle, tokenizer: &Tokenizer) -> Result<()> {
        soundness::check_policy(policy, tokenizer)?;
        self.save(policy, |folder, dtype| {
            tokenizer.save(folder)?;
            policy.save(folder, dtype)
        })
    }

    /// On rank 0, `write` gets an empty place for the model's files, which `finish` moves into the run's folder.
    pub fn save(&self, model: &dyn Resumable, write: impl FnOnce(&Path, DType) -> Result<()>) -> Result<()> {
        let dtype = self.settings.files.save_dtype;
        let written = self.folder.as_ref().map_or(Ok(()), |folder| write(&folder.incoming, dtype));
        model.finish_saving()?;
        written
    }

    /// `head` is that of the model that has been saved.
    pub fn finish(self, head: Head) -> Result<()> {
        self.checkpointer.prune(1)?;
        let commit = |mut folder: RunFolder| {
            folder.record.status = Status::Finished;
            if let Some(verdict) = Verdict::read(&folder.record, &folder.logs()) {
                self.observers.note("verdict", &verdict.text);
                folder.record.results.extend(verdict.results());
            }
            self.observers.emit(Event::Closing(&folder));
            let path = folder.path.clone();
            folder.commit(head != Head::Language)?;
            let report =
                if path.join(REPORT).exists() { format!(", with its {REPORT}") } else { String::new() };
            self.observers.note("saved", format_args!("{}{report}", path.display()));
            self.observers.take_requests().map(drop)
        };
        fail_together(self.ranks, self.folder.map_or(Ok(()), commit))
    }

    /// Leaves the folder in order after `error`, and says what can be resumed.
    pub fn abandon(self, error: &anyhow::Error) {
        let (label, status) =
            if error.is::<Stopped>() { ("stopped", Status::Stopped) } else { ("checkpoint", Status::Failed) };
        let cause = error.downcast_ref();
        let has_reward_failed = matches!(cause, Some(pistar_methods::Error::RewardFailed(_)));
        let use_of_it = match cause {
            Some(pistar_methods::Error::Diverged { .. }) => {
                "it or an earlier one can be a new run's [[model]]"
            }
            _ if has_reward_failed => "[[resume]] goes on from it, even if the reward has been changed",
            _ => "[[resume]] goes on from it",
        };
        let is_of_no_use =
            error.is::<BrokenModel>() || matches!(cause, Some(pistar_methods::Error::NeverUpdated));
        if let Some(&milestone) = self.checkpointer.checkpoints.list().first().filter(|_| !is_of_no_use) {
            let checkpoint = self.checkpointer.checkpoints.path(milestone);
            self.observers.note(label, format_args!("{} is whole, and {use_of_it}", checkpoint.display()));
        }
        self.observers.emit(Event::Abandoning);
        // A failure here is dropped, since the run's own error is the one to report.
        let Some(mut folder) = self.folder else { return };
        folder.record.has_reward_failed = has_reward_failed;
        if status == Status::Failed {
            folder.record.set_error(error);
        }
        if folder.abandon(status).is_ok_and(|is_kept| is_kept) {
            self.observers.emit(Event::Closing(&folder));
        }
    }
}
