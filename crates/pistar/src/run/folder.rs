//! The run folder. A model is written beside it and moved in when it is whole; so are the logs and checkpoints of a
//! run that replaces a finished one, which therefore stays as it was until the last moment.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::checkpoints::{CHECKPOINTS, Checkpoints, Milestone};
use super::disk::{self, cannot_write, names_in, remove};
use super::logs::{Lengths, Log, Logs};
use super::opening::Opening;
use super::record::{RECORD, Record, Status};
use crate::settings::Files;

pub const INCOMING: &str = ".incoming";
pub const LOCK: &str = ".lock";

pub struct Folder {
    pub path: PathBuf,
    pub record: Record,
    /// Where the new model is written.
    pub incoming: PathBuf,
    /// Where the logs, the checkpoints and the record are written: one of the two above.
    pub logs: Logs,
    /// The checkpoint that the run goes on from.
    pub resumed: Option<Milestone>,
    is_new: bool,
    _lock: File,
}

/// What a run writes as it goes, apart from its record.
fn traces() -> impl Iterator<Item = &'static str> {
    Log::ALL.map(Log::file).into_iter().chain([CHECKPOINTS])
}

impl Folder {
    /// `None` if the folder has the finished run already.
    pub fn start(files: &Files, mut record: Record) -> Result<Option<Self>> {
        let (path, incoming) = (files.output.clone(), files.output.join(INCOMING));
        let is_new = !path.exists();
        let lock = lock(&path)?;
        settle(&path)?;
        let earlier = Record::find(&path)?;

        let (home, resumed) = match Opening::decide(files, &record)? {
            Opening::Finished => return Ok(None),
            Opening::GoOn(home, _) => (home.clone(), Checkpoints::of(&home).latest_whole()?),
            Opening::Afresh if earlier.as_ref().is_some_and(Record::is_finished) => (incoming.clone(), None),
            Opening::Afresh => (path.clone(), None),
        };
        let (logs, checkpoints) = (Logs(home.clone()), Checkpoints::of(&home));
        // The old checkpoints go before the new record comes, or a kill between the two would pair them.
        match resumed {
            Some(milestone) => logs.trim(&checkpoints.state(milestone)?.logs)?,
            None => remove(&home.join(CHECKPOINTS)).and_then(|()| logs.trim(&Lengths::new()))?,
        }
        let is_in_use = |name: &String| home == incoming && traces().any(|trace| trace == name);
        let mut leftovers = names_in(&incoming)?.into_iter().filter(|name| !is_in_use(name) && (home != incoming || name != RECORD));
        leftovers.try_for_each(|name| remove(&incoming.join(name)))?;

        record.files = earlier.map(|earlier| earlier.files).unwrap_or_default();
        disk::create_folder(&home)?;
        record.write(&home)?;
        disk::create_folder(&incoming)?;
        Ok(Some(Self { path, record, incoming, logs, resumed, is_new, _lock: lock }))
    }

    pub fn write_record(&self) -> Result<()> {
        self.record.write(&self.logs.0)
    }

    /// Once the finished record is beside the new model, the run counts as finished, whoever moves them in.
    pub fn finish(mut self) -> Result<()> {
        let mut files = names_in(&self.incoming)?;
        files.remove(RECORD);
        files.iter().try_for_each(|name| disk::sync(&self.incoming.join(name)))?;
        self.logs.sync()?;
        files.extend(traces().filter(|name| self.logs.0.join(name).exists()).map(String::from));
        (self.record.status, self.record.files) = (Status::Finished, files);
        self.record.write(&self.incoming)?;
        settle(&self.path)
    }

    /// Keeps the logs and checkpoints of a run that got somewhere, and no trace of one that didn't.
    pub fn abandon(mut self, status: Status) -> Result<()> {
        let (home, is_replacing) = (&self.logs.0, self.logs.0 != self.path);
        let got_somewhere = home.join(Log::Metrics.file()).exists() || !Checkpoints::of(home).list().is_empty();
        if !is_replacing || !got_somewhere {
            remove(&self.incoming)?;
        }
        if got_somewhere || (!is_replacing && !self.record.files.is_empty()) {
            self.record.status = status;
            return self.record.write(home);
        }
        traces().chain([RECORD, LOCK]).try_for_each(|name| remove(&home.join(name)))?;
        if self.is_new { fs::remove_dir(&self.path).map_err(cannot_write(&self.path)) } else { Ok(()) }
    }
}

/// The system lets go of it when the process ends, however that happens.
fn lock(folder: &Path) -> Result<File> {
    disk::create_folder(folder)?;
    let path = folder.join(LOCK);
    let file = File::options().append(true).create(true).open(&path).map_err(cannot_write(&path))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another pistar is writing {}\nhint: wait for it or stop it, or choose another --output", folder.display())
        }
        Err(TryLockError::Error(cause)) => {
            crate::terminal::note("warning", format_args!("the output can't be locked, so start no second run on it: {cause}"));
            Ok(file)
        }
        Ok(()) => Ok(file),
    }
}

/// Moves a finished run's files in, and removes what only the earlier run had. It can be cut short and done again.
fn settle(path: &Path) -> Result<()> {
    let incoming = path.join(INCOMING);
    let Some(finished) = Record::read(&incoming)?.filter(Record::is_finished) else { return Ok(()) };
    let earlier: BTreeSet<String> = Record::read(path)?.map(|earlier| earlier.files).unwrap_or_default();
    let mut moving = finished.clone();
    (moving.status, moving.files) = (Status::Running, &earlier | &finished.files);
    moving.write(path)?;

    for name in &names_in(&incoming)? & &finished.files {
        let target = path.join(&name);
        if target.is_dir() {
            remove(&target)?;
        }
        disk::rename(&incoming.join(name), &target)?;
    }
    let stale = &(&names_in(path)? & &earlier) - &finished.files;
    stale.iter().try_for_each(|name| remove(&path.join(name)))?;
    disk::rename(&incoming.join(RECORD), &path.join(RECORD))?;
    remove(&incoming)
}
