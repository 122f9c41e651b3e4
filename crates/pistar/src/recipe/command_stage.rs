//! A stage that doesn't train. Its folder has a run.json too, by which it is skipped while it is finished and unchanged.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use pistar_train::config::{Given, Values};
use pistar_train::disk;
use pistar_train::folder::layout::LOCK;
use pistar_train::folder::{Difference, Record, Status};
use pistar_train::source::EarlierRows;
use serde_json::Value;

use super::commands::{StageCommand, StandIns};
use super::inputs::Inputs;
use crate::machine::Workspace;
use crate::terminal::note;

pub struct CommandStage {
    pub command: &'static StageCommand,
    pub settings: Given,
    pub folder: PathBuf,
    pub may_overwrite: bool,
}

/// One whose inputs have been checked.
pub struct PreparedCommand<'a> {
    stage: &'a CommandStage,
    values: Values,
    record: Record,
    /// From the last time that it ran.
    changes: Vec<Difference>,
    stand_ins: StandIns,
    pub is_finished: bool,
}

impl CommandStage {
    /// Writes nothing.
    pub fn prepare(&self, workspace: &Workspace) -> Result<PreparedCommand<'_>> {
        let shown = self.folder.display();
        let earlier = Record::find(&self.folder)?;
        if let Some(other) = earlier.as_ref().filter(|earlier| earlier.method != self.command.name) {
            bail!(
                "{shown} holds a run of {}, so it is left as it is\nhint: give this stage another `name`",
                other.method
            );
        }
        let kept = earlier.as_ref().map(|earlier| earlier.settings_to_resume(&self.settings, true));
        let values = self.settings.complete(&kept.unwrap_or_default())?;
        let mut inputs = Inputs { workspace, fingerprints: BTreeMap::new() };
        let stand_ins = (self.command.check)(&values, &mut inputs)?;

        let schema = self.settings.schema();
        let mut record = Record::new(schema, values.clone());
        record.fingerprints = inputs.fingerprints;
        record.given = self
            .settings
            .names()
            .filter(|&name| record.settings.contains_key(name))
            .map(String::from)
            .collect();
        let changes =
            earlier.as_ref().map_or_else(Vec::new, |earlier| record.differences_from(earlier, schema));
        let was_finished = earlier.is_some_and(|earlier| earlier.is_finished());
        ensure!(
            changes.is_empty() || !was_finished || self.may_overwrite,
            "{shown} holds a finished stage, but {}\nhint: change that back, or give [[overwrite]] to run it again",
            Vec::from_iter(changes.iter().map(|change| change.description.as_str())).join("; ")
        );
        let is_finished = was_finished && changes.is_empty() && self.file().is_none_or(|file| file.exists());
        Ok(PreparedCommand { stage: self, values, record, changes, stand_ins, is_finished })
    }

    pub fn file(&self) -> Option<PathBuf> {
        self.command.file.map(|file| self.folder.join(file))
    }
}

impl PreparedCommand<'_> {
    /// What later stages can check themselves against, if this one writes rows.
    pub fn into_rows(self) -> Option<EarlierRows> {
        let stand_ins = self.stand_ins?;
        let file = self.stage.file().filter(|_| self.is_finished);
        Some(file.map_or_else(|| EarlierRows::Pending(stand_ins.into()), EarlierRows::Finished))
    }

    pub fn run(mut self, workspace: &Workspace) -> Result<()> {
        let CommandStage { command, settings, folder, .. } = self.stage;
        disk::create_folder(folder)?;
        let lock = disk::lock(&folder.join(LOCK), folder)?;
        for warning in lock.warning.iter().chain(&settings.without_effect(&self.values)) {
            note("warning", warning);
            self.record.add_warning(warning);
        }
        // First, since the new record hides what has changed.
        (command.forget)(&self.values, &self.changes)?;
        self.record.write(folder)?;
        let outcome = (command.run)(&self.values, workspace);
        self.record.status = if outcome.is_ok() { Status::Finished } else { Status::Failed };
        match &outcome {
            Ok(Value::Object(results)) => self.record.results.clone_from(results),
            Ok(_) => {}
            Err(error) => self.record.set_error(error),
        }
        let written = self.record.write(folder);
        outcome.and(written)
    }
}
