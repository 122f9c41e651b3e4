//! The choices made so far, on the disk. The labels' file holds nothing that a trainer can't read, so skipped pairs
//! are listed in a hidden file beside it, which is also what a second server finds locked.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytes;
use pistar_train::disk::{self, cannot_write};
use serde_json::{Value, json};

use super::candidate::FORMAT_VERSION;
use crate::terminal::note;

pub struct Store {
    pub path: PathBuf,
    /// Rows, oldest first.
    labels: Vec<Value>,
    /// Rows with only a `pair_id`.
    skips: Vec<Value>,
    skips_file: File,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        read(path)?;
        disk::check_writable(path)?;
        let skips_path =
            path.with_file_name(format!(".{}.skipped", path.file_name().unwrap_or_default().display()));
        let disk::Lock { file: skips_file, warning } = disk::lock(&skips_path, path)?;
        if let Some(warning) = warning {
            note("warning", warning);
        }
        // Skips go with the labels, so deleting those starts afresh.
        let skips = if path.exists() { read(&skips_path)?.0 } else { Vec::new() };
        let (labels, is_cut_short) = read(path)?;
        if is_cut_short {
            note(
                "warning",
                format_args!(
                    "the last line of {} was cut short, so that pair will come again",
                    path.display()
                ),
            );
        }
        let mut store = Self { path: path.into(), labels, skips, skips_file };
        disk::replace(path, lines(&store.labels))?;
        store.write_skips()?;
        Ok(store)
    }

    pub fn labels(&self) -> &[Value] {
        &self.labels
    }

    pub fn labelled(&self) -> impl Iterator<Item = &str> {
        ids(&self.labels)
    }

    pub fn skipped(&self) -> impl Iterator<Item = &str> {
        ids(&self.skips)
    }

    /// Two tabs that disagree about a pair both count; the same label twice counts once.
    pub fn add_label(&mut self, row: &Value) -> Result<()> {
        if self.labels.contains(row) {
            return Ok(());
        }
        let mut file = File::options().append(true).open(&self.path).map_err(cannot_write(&self.path))?;
        let length = file.metadata()?.len();
        let written = file.write_all(format!("{row}\n").as_bytes()).and_then(|()| file.sync_all());
        written.inspect_err(|_| drop(file.set_len(length))).map_err(cannot_write(&self.path))?;
        self.labels.push(row.clone());
        Ok(())
    }

    pub fn add_skip(&mut self, id: &str) -> Result<()> {
        self.skips.retain(|row| row["pair_id"] != id);
        self.skips.push(json!({"pair_id": id, "format_version": FORMAT_VERSION}));
        self.write_skips().inspect_err(|_| drop(self.skips.pop()))
    }

    pub fn remove_skip(&mut self, id: &str) -> Result<()> {
        self.skips.retain(|row| row["pair_id"] != id);
        self.write_skips()
    }

    pub fn remove_label(&mut self, label: &Value) -> Result<()> {
        let Some(index) = self.labels.iter().rposition(|row| row == label) else { return Ok(()) };
        disk::replace(&self.path, lines(&self.labels[..index]) + &lines(&self.labels[index + 1..]))?;
        self.labels.remove(index);
        Ok(())
    }

    /// In place, since a new file would not have the lock.
    fn write_skips(&mut self) -> Result<()> {
        let text = lines(&self.skips);
        let file = &mut self.skips_file;
        let written = file
            .rewind()
            .and_then(|()| file.write_all(text.as_bytes()))
            .and_then(|()| file.set_len(text.len() as u64));
        written.and_then(|()| file.sync_all()).map_err(cannot_write(&self.path))
    }
}

fn ids(rows: &[Value]) -> impl Iterator<Item = &str> {
    rows.iter().filter_map(|row| row["pair_id"].as_str())
}

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// The rows, and whether a last one was cut short. Refuses a file that holds anything else.
fn read(path: &Path) -> Result<(Vec<Value>, bool)> {
    ensure!(
        path.is_file() || !path.exists(),
        "{} is not a plain file\nhint: name one, such as labels.jsonl",
        path.display()
    );
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| DecodeReaderBytes::new(file).read_to_end(&mut bytes)) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => {
            return Err(anyhow!("can't read {}: {cause}", path.display()));
        }
        _ => {}
    }
    let mut rows = Vec::new();
    let all = Vec::from_iter(
        bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).split(|&byte| byte == b'\n'),
    );
    for (line, number) in all.iter().zip(1..).filter(|(line, _)| !line.trim_ascii().is_empty()) {
        let row = match serde_json::from_slice::<Value>(line) {
            Err(cause) if cause.is_eof() && number == all.len() => return Ok((rows, true)),
            row => row.unwrap_or_default(),
        };
        let place = format!("{}, line {number}", path.display());
        ensure!(
            row["pair_id"].is_string(),
            "{place}: this is no label of pistar's, so the file is left as it is\nhint: mend the line, or choose another --output"
        );
        disk::require_known_format(&row, FORMAT_VERSION, place)?;
        rows.push(row);
    }
    Ok((rows, false))
}
