//! The run folder. A model is written beside it and moved in when it is whole; so are the logs of a run
//! that replaces a finished one, which therefore stays as it was until the last moment.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use serde_json::Value;

use super::record::{RECORD, Record, Status};

const INCOMING: &str = ".incoming";

#[derive(Clone, Copy)]
pub enum Log {
    Metrics,
    Samples,
    Kept,
}

impl Log {
    const ALL: [Self; 3] = [Self::Metrics, Self::Samples, Self::Kept];

    fn file(self) -> &'static str {
        match self {
            Self::Metrics => "metrics.jsonl",
            Self::Samples => "samples.jsonl",
            Self::Kept => "kept.jsonl",
        }
    }
}

pub struct Folder {
    pub path: PathBuf,
    pub record: Record,
    /// Where the new model is written.
    pub incoming: PathBuf,
    /// Where the logs and the record are written: one of the two above.
    logs: PathBuf,
    is_new: bool,
}

impl Folder {
    pub fn start(path: &Path, mut record: Record) -> Result<Self> {
        let (earlier, is_new) = (Record::find(path)?, !path.exists());
        let incoming = path.join(INCOMING);
        let is_replacing = earlier.as_ref().is_some_and(Record::is_finished);
        let logs = if is_replacing { incoming.clone() } else { path.into() };
        record.files = earlier.map(|earlier| earlier.files).unwrap_or_default();

        remove(&incoming)?;
        fs::create_dir_all(&logs).map_err(cannot_write(&logs))?;
        record.write(&logs)?;
        Log::ALL.iter().try_for_each(|log| remove(&logs.join(log.file())))?;
        fs::create_dir_all(&incoming).map_err(cannot_write(&incoming))?;
        Ok(Self { path: path.into(), record, incoming, logs, is_new })
    }

    pub fn append(&self, log: Log, lines: &[Value]) -> Result<()> {
        let (path, text) =
            (self.logs.join(log.file()), String::from_iter(lines.iter().map(|l| format!("{l}\n"))));
        let file = File::options().append(true).create(true).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(cannot_write(&path))
    }

    /// Moves the new files in, and then removes what only the earlier run had.
    pub fn finish(mut self) -> Result<()> {
        let mut arriving = names_in(&self.incoming)?;
        arriving.remove(RECORD);
        for file in arriving.iter().map(|name| self.incoming.join(name)).filter(|path| path.is_file()) {
            File::options()
                .write(true)
                .open(&file)
                .and_then(|f| f.sync_all())
                .map_err(cannot_write(&file))?;
        }
        let logs = Log::ALL.map(Log::file).into_iter().filter(|file| self.logs.join(file).exists());
        let files: BTreeSet<String> = logs.map(String::from).chain(arriving.iter().cloned()).collect();
        let stale = &(&names_in(&self.path)? & &self.record.files) - &files;

        // If the move is cut short, the record says that the folder is no finished run.
        self.record.files.extend(files.iter().cloned());
        self.record.write(&self.path)?;
        for name in &arriving {
            let target = self.path.join(name);
            if target.is_dir() {
                remove(&target)?;
            }
            fs::rename(self.incoming.join(name), &target).map_err(cannot_write(&target))?;
        }
        stale.iter().try_for_each(|name| remove(&self.path.join(name)))?;
        remove(&self.incoming)?;
        (self.record.status, self.record.files) = (Status::Finished, files);
        self.record.write(&self.path)
    }

    /// Keeps the logs of a run that got somewhere, and no trace of one that didn't.
    pub fn abandon(mut self) -> Result<()> {
        let (is_replacing, took_steps) =
            (self.logs != self.path, self.logs.join(Log::Metrics.file()).exists());
        if !is_replacing || !took_steps {
            remove(&self.incoming)?;
        }
        if took_steps || (!is_replacing && !self.record.files.is_empty()) {
            self.record.status = Status::Failed;
            return self.record.write(&self.logs);
        }
        let mut own = Log::ALL.map(Log::file).into_iter().chain([RECORD]);
        own.try_for_each(|file| remove(&self.logs.join(file)))?;
        if self.is_new { fs::remove_dir(&self.path).map_err(cannot_write(&self.path)) } else { Ok(()) }
    }
}

fn names_in(folder: &Path) -> Result<BTreeSet<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    fs::read_dir(folder).and_then(|entries| entries.map(name).collect()).map_err(cannot_write(folder))
}

fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cannot_write(path)(cause)),
        _ => Ok(()),
    }
}

pub fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> anyhow::Error {
    let remedy = "check the folder's permissions and the free disk space";
    move |cause| anyhow!("can't write {}: {cause}\nhint: {remedy}", path.display())
}
