//! How a run begins: in its folder and from its latest checkpoint, or with no folder if it only evaluates.

use anyhow::Result;
use pistar_methods::{Plan, Ranks};

use super::checkpointer::Checkpointer;
use super::training::{Purpose, Run};
use crate::config::{Common, Schema};
use crate::events::{Event, Observers};
use crate::folder::layout::RECORD;
use crate::folder::{CheckpointState, Checkpoints, Record, RunFolder};
use crate::ranks::{fail_together, require_same};
use crate::reward::RewardChannel;
use crate::session::PlanLoader;

impl<'a> Run<'a> {
    /// `None` if the folder has the finished run already.
    pub fn open(
        common: &Common,
        plan: Plan,
        record: Record,
        schema: &Schema,
        loader: PlanLoader,
        ranks: &'a dyn Ranks,
        observers: &'a Observers,
    ) -> Result<Option<Self>> {
        let mut warnings = Vec::new();
        let opened = match ranks.rank() {
            0 => RunFolder::open(&common.files, record, schema, &mut warnings),
            _ => Ok(None),
        };
        for warning in warnings {
            observers.warn(warning);
        }
        let folder = fail_together(ranks, opened)?;
        let place = folder.as_ref().map(|folder| (folder.home.clone(), folder.resumed));
        let Some((home, resumed)) = ranks.gather(place)?.swap_remove(0) else { return Ok(None) };
        let remedy = "keep it on a file system that all share";
        require_same(ranks, home.join(RECORD).exists(), "whether they see the output", remedy)?;

        let mut run = Self::evaluation(common, plan, schema, loader, ranks, observers);
        run.checkpointer.checkpoints = Checkpoints::of(&home);
        let state = resumed.map(|milestone| run.checkpointer.checkpoints.state(milestone));
        let mut stored = state.transpose()?.unwrap_or_default();
        run.checkpointer.preparation = stored.preparation.take();
        run.checkpointer.latest = resumed;
        if let Some(folder) = &folder {
            observers.emit(Event::Opened(folder));
        }
        Ok(Some(Self { purpose: Purpose::Training, folder, resumed, stored, ..run }))
    }

    /// It writes nothing.
    pub fn evaluation(
        common: &Common,
        plan: Plan,
        schema: &Schema,
        loader: PlanLoader,
        ranks: &'a dyn Ranks,
        observers: &'a Observers,
    ) -> Self {
        let rewards = RewardChannel::default();
        rewards.update(|trainer| {
            trainer.train_batch_size = common.training.per_device_train_batch_size;
            trainer.is_world_process_zero = ranks.rank() == 0;
        });
        Self {
            loader,
            ranks,
            observers,
            method: schema.owner,
            purpose: Purpose::Evaluation,
            folder: None,
            checkpointer: Checkpointer::new(&common.files.output, common.saving, ranks, observers),
            resumed: None,
            stored: CheckpointState::default(),
            plan,
            settings: common.clone(),
            rewards,
            has_measured_start: false,
        }
    }
}
