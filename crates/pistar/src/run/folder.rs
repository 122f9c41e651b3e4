//! The run folder. A model is written beside it and moved in when it is whole; so are the logs and checkpoints of a
//! run that replaces another, which therefore stays as it was until the last moment.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::Result;

use super::card::{self, CARD};
use super::checkpoints::{CHECKPOINTS, Checkpoints, Milestone};
use super::logs::{Log, Logs};
use super::opening::Opening;
use super::record::{RECORD, Record, Status};
use super::tensorboard::TENSORBOARD;
use crate::disk::{self, cannot_write, names_in, remove};
use crate::pages::report;
use crate::settings::Files;
use crate::terminal::note;

pub const INCOMING: &str = ".incoming";
pub const REPORT: &str = "report.html";
pub const LOCK: &str = ".lock";

pub struct Folder {
    pub path: PathBuf,
    pub record: Record,
    /// Where the new model is written.
    pub incoming: PathBuf,
    /// Where the record and the `traces` are written: one of the two above.
    pub home: PathBuf,
    /// The checkpoint that the run goes on from.
    pub resumed: Option<Milestone>,
    /// Of the recipe that the run is a stage of, if there is one.
    stages: Vec<String>,
    is_new: bool,
    _lock: File,
}

/// What a run writes as it goes, apart from its record.
pub fn traces() -> impl Iterator<Item = &'static str> {
    Log::ALL.map(Log::file).into_iter().chain([CHECKPOINTS, REPORT, TENSORBOARD])
}

impl Folder {
    /// `None` if the folder has the finished run already.
    pub fn start(files: &Files, mut record: Record) -> Result<Option<Self>> {
        let (path, incoming) = (files.output.clone(), files.output.join(INCOMING));
        let is_new = !path.exists();
        disk::create_folder(&path)?;
        let _lock = disk::lock(&path.join(LOCK), &path)?;
        settle(&path)?;
        let earlier = Record::find(&path)?;
        let has_work = earlier.as_ref().is_some_and(Record::is_finished) || Checkpoints::of(&path).exist();

        let (home, resumed) = match Opening::decide(files, &record)? {
            Opening::Finished => return Ok(None),
            Opening::GoOn(home, _) => (home.clone(), Checkpoints::of(&home).latest_whole()?),
            Opening::Afresh if has_work => (incoming.clone(), None),
            Opening::Afresh => (path.clone(), None),
        };
        record.files = earlier.map(|earlier| earlier.files).unwrap_or_default();
        let folder =
            Self { path, record, incoming, home, resumed, stages: files.stages.clone(), is_new, _lock };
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
            None => traces().try_for_each(|name| remove(&self.home.join(name)))?,
        }
        let mut leftovers = names_in(&self.incoming)?;
        if self.is_replacing() {
            leftovers.retain(|name| traces().chain([RECORD]).all(|own| own != name));
        }
        leftovers.iter().try_for_each(|name| remove(&self.incoming.join(name)))
    }

    fn is_replacing(&self) -> bool {
        self.home == self.incoming
    }

    pub fn logs(&self) -> Logs {
        Logs(self.home.clone())
    }

    pub fn write_record(&self) -> Result<()> {
        self.record.write(&self.home)
    }

    /// A page that can't be written is no reason to lose a run.
    pub fn write_reports(&self) {
        let own = report::write_own(&self.home, &self.path, &self.record);
        let recipes =
            self.path.parent().map_or(Ok(()), |folder| report::write_for_recipe(folder, &self.stages));
        if let Err(error) = own.and(recipes) {
            static WARNED: Once = Once::new();
            let error = error.to_string();
            let cause = error.lines().next().unwrap_or_default();
            WARNED.call_once(|| note("warning", format_args!("the report is out of date: {cause}")));
        }
    }

    /// Once the finished record is beside the new model, the run counts as finished, whoever moves them in.
    pub fn finish(mut self) -> Result<()> {
        self.record.status = Status::Finished;
        self.write_reports();
        let users_card = fs::read(self.path.join(CARD)).ok().filter(|text| !card::is_pistars(text));
        disk::replace(
            &self.incoming.join(CARD),
            users_card.unwrap_or_else(|| card::of_run(&self.record).into()),
        )?;

        let mut files = names_in(&self.incoming)?;
        files.remove(RECORD);
        files.iter().try_for_each(|name| disk::sync(&self.incoming.join(name)))?;
        self.logs().sync()?;
        files.extend(traces().filter(|name| self.home.join(name).exists()).map(String::from));
        self.record.files = files;
        self.record.write(&self.incoming)?;
        settle(&self.path)
    }

    /// Keeps the logs and checkpoints of a run that got somewhere, and no trace of one that didn't.
    pub fn abandon(mut self, status: Status) -> Result<()> {
        let got_somewhere =
            self.home.join(Log::Metrics.file()).exists() || Checkpoints::of(&self.home).exist();
        if !(self.is_replacing() && got_somewhere) {
            remove(&self.incoming)?;
        }
        if got_somewhere || !(self.is_replacing() || self.record.files.is_empty()) {
            self.record.status = status;
            return self.write_record().map(|()| self.write_reports());
        }
        traces().chain([RECORD, LOCK]).try_for_each(|name| remove(&self.home.join(name)))?;
        if self.is_new { fs::remove_dir(&self.path).map_err(cannot_write(&self.path)) } else { Ok(()) }
    }
}

/// Moves a finished run's files in, and removes what only the earlier run had. It can be cut short and done again.
fn settle(path: &Path) -> Result<()> {
    let incoming = path.join(INCOMING);
    let Some(finished) = Record::read(&incoming)?.filter(Record::is_finished) else { return Ok(()) };
    let mut earlier: BTreeSet<String> = Record::read(path)?.map(|earlier| earlier.files).unwrap_or_default();
    earlier.extend(traces().map(String::from));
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
