//! What a command does with an output folder that may hold a run already.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::checkpoints::Checkpoints;
use super::folder::INCOMING;
use super::record::Record;
use crate::settings::Files;

pub enum Opening {
    Afresh,
    /// With the run whose logs and checkpoints are in this folder.
    GoOn(PathBuf, Box<Record>),
    /// The folder has what is asked for.
    Finished,
}

/// The runs in a folder, each with the place of its logs: one that is replacing the folder's own comes first.
pub fn runs_to_resume(output: &Path) -> Result<Vec<(PathBuf, Record)>> {
    let (own, incoming) = (Record::find(output)?, output.join(INCOMING));
    let replacement = Record::read(&incoming)?.map(|record| (incoming, record));
    Ok(replacement.into_iter().chain(own.map(|record| (output.into(), record))).collect())
}

/// Needs only the flags, so it can come before the inputs are read.
pub fn refuse_unasked(files: &Files) -> Result<()> {
    ensure!(
        Record::find(&files.output)?.is_none() || files.overwrite || files.resume,
        "{} already holds a run\nhint: go on with it by --resume, replace it by --overwrite, or choose another --output",
        files.output.display()
    );
    Ok(())
}

impl Opening {
    /// `asked` is the run that the command describes. Nothing is written.
    pub fn decide(files: &Files, asked: &Record) -> Result<Self> {
        refuse_unasked(files)?;
        let (output, mut runs) = (&files.output, runs_to_resume(&files.output)?);
        let Some((_, own)) = runs.pop().filter(|_| files.resume) else { return Ok(Self::Afresh) };
        if let Some((home, replacement)) =
            runs.pop().filter(|(_, run)| asked.differences_from(run).is_empty())
        {
            return Ok(Self::GoOn(home, replacement.into()));
        }

        let (differences, has_checkpoint) = (asked.differences_from(&own), Checkpoints::of(output).exist());
        let is_extension = own.is_finished() && asked.goes_past(&own);
        match &differences[..] {
            [] if is_extension && files.overwrite => Ok(Self::Afresh),
            [] if is_extension && !has_checkpoint => bail!(
                "{} holds a finished run with no checkpoint, so it can't take further steps\n\
                 hint: give it as the --model of a new run, or train it again with --overwrite",
                output.display()
            ),
            [] if own.is_finished() && !is_extension && own.has_its_model(output) => Ok(Self::Finished),
            [] => Ok(Self::GoOn(output.clone(), own.into())),
            _ if files.overwrite || !(has_checkpoint || own.is_finished()) => Ok(Self::Afresh),
            _ => bail!(
                "{} holds {} run, but {}\nhint: change that back, or give --overwrite to train it again, or choose another --output",
                output.display(),
                if own.is_finished() { "a finished" } else { "an unfinished" },
                differences.join("; ")
            ),
        }
    }
}
