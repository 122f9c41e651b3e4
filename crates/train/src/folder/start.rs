//! How a run starts in an output folder that may hold one already.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::checkpoints::Checkpoints;
use super::layout::INCOMING;
use super::record::Record;
use crate::config::{Files, Schema};

/// The settings that may change after a run has ended on a failure of one of them.
const MENDABLE: [&str; 3] = ["reward", "tools", "environment"];

pub enum Start {
    Afresh,
    Resume(Box<StoredRun>),
    /// The folder has what is asked for.
    AlreadyFinished,
}

/// A run that is on the disk.
pub struct StoredRun {
    /// The folder of its logs and checkpoints.
    pub home: PathBuf,
    pub record: Record,
}

impl StoredRun {
    /// The folder's own run, and before it one that was replacing that when it was interrupted.
    pub fn all_in(output: &Path) -> Result<Vec<Self>> {
        let own = Record::find(output)?.map(|record| Self { home: output.into(), record });
        let incoming = output.join(INCOMING);
        let replacement = Record::read(&incoming)?.map(|record| Self { home: incoming, record });
        Ok(replacement.into_iter().chain(own).collect())
    }
}

impl Start {
    /// Refuses a folder that holds a run, unless the user has said what to do with it. No input need be read first.
    pub fn check_permitted(files: &Files) -> Result<()> {
        ensure!(
            Record::find(&files.output)?.is_none() || files.overwrite || files.resume,
            "{} already holds a run\nhint: go on with it by [[resume]], replace it by [[overwrite]], or choose another [[output]]",
            files.output.display()
        );
        Ok(())
    }

    /// `asked` is the run that the user describes. Nothing is written.
    pub fn decide(files: &Files, asked: &Record, schema: &Schema) -> Result<Self> {
        Self::check_permitted(files)?;
        let output = &files.output;
        let mut runs = StoredRun::all_in(output)?;
        let Some(own) = runs.pop().filter(|_| files.resume) else { return Ok(Self::Afresh) };
        let obstacles = |earlier: &Record| -> Vec<String> {
            let may_mend_reward = earlier.has_reward_failed && !files.overwrite;
            let mut differences = asked.differences_from(earlier, schema);
            differences.retain(|difference| !(may_mend_reward && MENDABLE.contains(&difference.subject)));
            differences.into_iter().map(|difference| difference.description).collect()
        };
        if let Some(replacement) = runs.pop()
            && obstacles(&replacement.record).is_empty()
        {
            return Ok(Self::Resume(replacement.into()));
        }

        let is_finished = own.record.is_finished();
        let has_checkpoint = Checkpoints::of(output).exist();
        let is_extension = is_finished && asked.goes_past(&own.record);
        match &obstacles(&own.record)[..] {
            [] if is_extension && files.overwrite => Ok(Self::Afresh),
            [] if is_extension && !has_checkpoint => bail!(
                "{} holds a finished run with no checkpoint, so it can't take further steps\n\
                 hint: give it as the [[model]] of a new run, or train it again with [[overwrite]]",
                output.display()
            ),
            [] if is_finished && !is_extension && own.record.has_its_model(output) => {
                Ok(Self::AlreadyFinished)
            }
            [] => Ok(Self::Resume(own.into())),
            _ if files.overwrite || !(has_checkpoint || is_finished) => Ok(Self::Afresh),
            differences => bail!(
                "{} holds {} run, but {}\n\
                 hint: change that back, or give [[overwrite]] to train it again, or choose another [[output]]",
                output.display(),
                if is_finished { "a finished" } else { "an unfinished" },
                differences.join("; ")
            ),
        }
    }
}
