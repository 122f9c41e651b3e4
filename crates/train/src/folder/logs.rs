//! A run's files of JSON Lines.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::disk::{self, cannot_write};

#[derive(Clone, Copy)]
pub enum Log {
    Metrics,
    Samples,
    /// Rows that a run made for itself to train on.
    Dataset,
}

/// Each log's bytes, by its file's name.
pub type Lengths = BTreeMap<String, u64>;

impl Log {
    pub const ALL: [Self; 3] = [Self::Metrics, Self::Samples, Self::Dataset];

    pub fn file(self) -> &'static str {
        match self {
            Self::Metrics => "metrics.jsonl",
            Self::Samples => "samples.jsonl",
            Self::Dataset => "kept.jsonl",
        }
    }
}

/// The logs in one folder.
#[derive(Clone)]
pub struct Logs(pub PathBuf);

impl Logs {
    pub fn append(&self, log: Log, lines: &[impl Serialize]) -> Result<()> {
        let path = self.0.join(log.file());
        let mut text = String::new();
        for line in lines {
            text += &(serde_json::to_string(line)? + "\n");
        }
        let file = File::options().append(true).create(true).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(cannot_write(&path))
    }

    /// Leaves out a line that was cut short. A log that is absent is empty.
    pub fn read<T: DeserializeOwned>(&self, log: Log) -> impl Iterator<Item = T> + use<T> {
        lines_of(&self.0.join(log.file())).filter_map(|line| serde_json::from_slice(&line).ok())
    }

    /// Puts what has been appended on the disk.
    pub fn sync(&self) -> Result<Lengths> {
        let length = |file: &str| Some((file.to_owned(), fs::metadata(self.0.join(file)).ok()?.len()));
        let lengths: Lengths = Log::ALL.map(Log::file).into_iter().filter_map(length).collect();
        lengths.keys().try_for_each(|file| disk::sync(&self.0.join(file)))?;
        Ok(lengths)
    }

    /// Cuts the logs back to what `sync` found.
    pub fn trim(&self, lengths: &Lengths) -> Result<()> {
        for file in Log::ALL.map(Log::file) {
            let path = self.0.join(file);
            let (Some(&synced), Ok(metadata)) = (lengths.get(file), fs::metadata(&path)) else {
                disk::remove(&path)?;
                continue;
            };
            // A log may have lost lines since.
            let length =
                if synced <= metadata.len() { synced } else { end_of_whole_lines(&path, metadata.len()) };
            let log = File::options().write(true).open(&path);
            log.and_then(|log| log.set_len(length)).map_err(cannot_write(&path))?;
        }
        Ok(())
    }
}

fn end_of_whole_lines(path: &Path, file_length: u64) -> u64 {
    let mut end = 0;
    for line in lines_of(path) {
        let next = end + line.len() as u64 + 1;
        if next <= file_length {
            end = next;
        }
    }
    end
}

fn lines_of(path: &Path) -> impl Iterator<Item = Vec<u8>> + use<> {
    File::open(path).into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok))
}
