//! The folder that a run is writing.
//!
//! A model is written in `.incoming` and moved up when it is whole. So are the logs and checkpoints of a run that
//! replaces another, which therefore stays as it was until the last moment.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::card;
use super::checkpoints::{Checkpoints, Milestone};
use super::layout::{CARD, INCOMING, LOCK, RECORD, progress_files};
use super::logs::{Log, Logs};
use super::record::{Difference, Record, ResumeChange, Status};
use super::start::Start;
use crate::config::{Files, Schema};
use crate::disk::{self, Lock, cannot_write, names_in, remove};

pub struct RunFolder {
    pub path: PathBuf,
    pub record: Record,
    /// Where the new model is written.
    pub incoming: PathBuf,
    /// Where the record, logs and checkpoints are written: `path`, or `incoming` while another run is replaced.
    pub home: PathBuf,
    /// The checkpoint that the run goes on from.
    pub resumed: Option<Milestone>,
    is_new: bool,
    _lock: Lock,
}

impl RunFolder {
    /// Locks the folder and readies it for `record`'s run. `None` if it has the finished run already.
    pub(crate) fn open(
        files: &Files,
        mut record: Record,
        schema: &Schema,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let path = files.output.clone();
        let incoming = path.join(INCOMING);
        let is_new = !path.exists();
        disk::create_folder(&path)?;
        let mut lock = disk::lock(&path.join(LOCK), &path)?;
        warnings.extend(lock.warning.take());
        move_in_finished_run(&path)?;
        let earlier = Record::find(&path)?;
        let has_work = earlier.as_ref().is_some_and(Record::is_finished) || Checkpoints::of(&path).exist();

        // Decided again, now that no other process can change the folder.
        let (home, resumed) = match Start::decide(files, &record, schema)? {
            Start::AlreadyFinished => return Ok(None),
            Start::Resume(run) => {
                let checkpoint = Checkpoints::of(&run.home).latest_whole(warnings)?;
                if let Some(checkpoint) = checkpoint {
                    record.derived.initial_eval_loss = run.record.derived.initial_eval_loss;
                    record.changes = changes_so_far(&record, &run.record, checkpoint, schema, warnings);
                }
                (run.home, checkpoint)
            }
            Start::Afresh if has_work => (incoming.clone(), None),
            Start::Afresh => (path.clone(), None),
        };
        record.files = earlier.map(|earlier| earlier.files).unwrap_or_default();
        let folder = Self { path, record, incoming, home, resumed, is_new, _lock: lock };
        // Old checkpoints go before the new record comes, or a kill between the two would pair them.
        folder.rewind()?;
        disk::create_folder(&folder.home)?;
        folder.write_record()?;
        disk::create_folder(&folder.incoming)?;
        Ok(Some(folder))
    }

    /// Removes all that was written after the checkpoint that the run goes on from.
    fn rewind(&self) -> Result<()> {
        match self.resumed {
            Some(milestone) => self.logs().trim(&Checkpoints::of(&self.home).state(milestone)?.logs)?,
            None => progress_files().try_for_each(|name| remove(&self.home.join(name)))?,
        }
        let mut leftovers = names_in(&self.incoming)?;
        if self.is_replacing() {
            leftovers.retain(|name| progress_files().chain([RECORD]).all(|own| own != name));
        }
        leftovers.iter().try_for_each(|name| remove(&self.incoming.join(name)))
    }

    fn is_replacing(&self) -> bool {
        self.home == self.incoming
    }

    pub fn logs(&self) -> Logs {
        Logs(self.home.clone())
    }

    pub(crate) fn write_record(&self) -> Result<()> {
        self.record.write(&self.home)
    }

    /// Once the finished record is beside the new model, the run counts as finished, whoever moves them in.
    pub(crate) fn commit(mut self, is_scorer: bool) -> Result<()> {
        let users_card = fs::read(self.path.join(CARD)).ok().filter(|text| !card::is_pistars(text));
        let card = users_card.unwrap_or_else(|| card::of_run(&self.record, is_scorer).into());
        disk::replace(&self.incoming.join(CARD), card)?;

        let mut files = names_in(&self.incoming)?;
        files.remove(RECORD);
        files.iter().try_for_each(|name| disk::sync(&self.incoming.join(name)))?;
        self.logs().sync()?;
        files.extend(progress_files().filter(|name| self.home.join(name).exists()).map(String::from));
        self.record.files = files;
        self.record.write(&self.incoming)?;
        move_in_finished_run(&self.path)
    }

    /// Keeps the logs and checkpoints of a run that got somewhere, and no trace of one that didn't.
    /// Says whether anything is kept.
    pub(crate) fn abandon(&mut self, status: Status) -> Result<bool> {
        let got_somewhere =
            self.home.join(Log::Metrics.file()).exists() || Checkpoints::of(&self.home).exist();
        if !(self.is_replacing() && got_somewhere) {
            remove(&self.incoming)?;
        }
        let lists_earlier_files = !self.is_replacing() && !self.record.files.is_empty();
        if got_somewhere || lists_earlier_files {
            self.record.status = status;
            self.write_record()?;
            return Ok(true);
        }
        progress_files().chain([RECORD, LOCK]).try_for_each(|name| remove(&self.home.join(name)))?;
        if self.is_new {
            fs::remove_dir(&self.path).map_err(cannot_write(&self.path))?;
        }
        Ok(false)
    }
}

/// The earlier run's changes, and any that `asked` makes as it resumes that run.
fn changes_so_far(
    asked: &Record,
    earlier: &Record,
    checkpoint: Milestone,
    schema: &Schema,
    warnings: &mut Vec<String>,
) -> Vec<ResumeChange> {
    let mut changes = earlier.changes.clone();
    for Difference { description, .. } in asked.differences_from(earlier, schema) {
        warnings.push(format!(
            "{description}. The work up to {checkpoint} is kept, and {RECORD} records the change"
        ));
        changes.push(ResumeChange { after: checkpoint.to_string(), description });
    }
    changes
}

/// Moves a finished run's files in, and removes what only the earlier run had. It can be cut short and done again.
fn move_in_finished_run(path: &Path) -> Result<()> {
    let incoming = path.join(INCOMING);
    let Some(finished) = Record::read(&incoming)?.filter(Record::is_finished) else { return Ok(()) };
    let mut earlier: BTreeSet<String> = Record::read(path)?.map(|earlier| earlier.files).unwrap_or_default();
    earlier.extend(progress_files().map(String::from));
    let mut moving = finished.clone();
    moving.status = Status::Running;
    moving.files = earlier.union(&finished.files).cloned().collect();
    moving.write(path)?;

    for name in names_in(&incoming)?.intersection(&finished.files) {
        let target = path.join(name);
        if target.is_dir() {
            remove(&target)?;
        }
        disk::rename(&incoming.join(name), &target)?;
    }
    for name in names_in(path)?.intersection(&earlier) {
        if !finished.files.contains(name) {
            remove(&path.join(name))?;
        }
    }
    disk::rename(&incoming.join(RECORD), &path.join(RECORD))?;
    remove(&incoming)
}
