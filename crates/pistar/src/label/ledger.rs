//! A file of choices, one row a line. The file is the truth: it is read again if anyone else has written it, and a line
//! that isn't being changed keeps its bytes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use pistar_train::disk::{self, cannot_write};
use serde_json::Value;

use crate::preference::FORMAT_VERSION;
use crate::terminal::note;

/// How the rows that pistar writes begin.
const OPENINGS: [&str; 2] = [r#"{"prompt":"#, r#"{"pair_id":"#];

pub struct Ledger {
    pub path: PathBuf,
    /// Oldest first.
    lines: Vec<Line>,
    /// Places among the lines, by their pair's id.
    by_pair: HashMap<String, Vec<usize>>,
    /// As this process last left or read the file.
    seen: Option<Stamp>,
    lacks_last_newline: bool,
}

struct Line {
    row: Value,
    /// With its newline.
    bytes: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    length: u64,
    modified: Option<SystemTime>,
}

/// What to make of a last line that stops short.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CutLine {
    /// pistar has been writing the file, and may have been killed.
    MayBeOurs,
    Refused,
}

impl Ledger {
    /// Refuses a file that holds anything but choices, and writes nothing.
    pub fn check(path: &Path, cut_line: CutLine) -> Result<()> {
        parse(&contents(path)?, path, cut_line).map(drop)
    }

    /// Makes the file if there is none.
    pub fn open(path: &Path, cut_line: CutLine) -> Result<Self> {
        let mut ledger = Self {
            path: path.into(),
            lines: Vec::new(),
            by_pair: HashMap::new(),
            seen: None,
            lacks_last_newline: false,
        };
        ledger.read(cut_line)?;
        Ok(ledger)
    }

    /// Says whether someone else had changed the file.
    pub fn catch_up(&mut self) -> Result<bool> {
        let has_changed = self.seen.is_none() || stamp(&self.path) != self.seen;
        if has_changed {
            self.read(CutLine::Refused)?;
        }
        Ok(has_changed)
    }

    pub fn rows(&self) -> impl Iterator<Item = &Value> {
        self.lines.iter().map(|line| &line.row)
    }

    pub fn rows_of(&self, pair: &str) -> impl Iterator<Item = &Value> {
        self.places_of(pair).iter().map(|&place| &self.lines[place].row)
    }

    pub fn has(&self, pair: &str) -> bool {
        self.by_pair.contains_key(pair)
    }

    /// The rows are on the disk when this returns.
    pub fn append(&mut self, rows: Vec<Value>) -> Result<()> {
        let start = self.seen.map_or(0, |seen| seen.length as usize);
        let mut text = String::from(if self.lacks_last_newline { "\n" } else { "" });
        let mut lines = Vec::new();
        for row in rows {
            let first = start + text.len();
            text += &format!("{row}\n");
            lines.push(Line { row, bytes: first..start + text.len() });
        }
        let mut file = File::options().append(true).open(&self.path).map_err(cannot_write(&self.path))?;
        let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
        written.inspect_err(|_| drop(file.set_len(start as u64))).map_err(cannot_write(&self.path))?;
        lines.into_iter().for_each(|line| self.push(line));
        self.lacks_last_newline = false;
        self.seen = stamp(&self.path);
        Ok(())
    }

    /// Removes the pair's rows that `is_replaced` picks, and puts `new` in the place of the first, or else at the end.
    pub fn replace(
        &mut self,
        pair: &str,
        is_replaced: impl Fn(&Value) -> bool,
        new: Option<Value>,
    ) -> Result<()> {
        let places = self.places_of(pair).iter().copied();
        let places = Vec::from_iter(places.filter(|&place| is_replaced(&self.lines[place].row)));
        match (&places[..], new) {
            ([], None) => Ok(()),
            ([], Some(new)) => self.append(vec![new]),
            (&[place], None) if place + 1 == self.lines.len() => self.remove_last(pair),
            (places, new) => self.rewrite(places, new),
        }
    }

    pub fn remove_all(&mut self, is_removed: impl Fn(&Value) -> bool) -> Result<()> {
        let places =
            Vec::from_iter((0..self.lines.len()).filter(|&place| is_removed(&self.lines[place].row)));
        if places.is_empty() { Ok(()) } else { self.rewrite(&places, None) }
    }

    fn places_of(&self, pair: &str) -> &[usize] {
        self.by_pair.get(pair).map_or(&[], Vec::as_slice)
    }

    fn push(&mut self, line: Line) {
        let pair = line.row["pair_id"].as_str().unwrap_or_default();
        self.by_pair.entry(pair.into()).or_default().push(self.lines.len());
        self.lines.push(line);
    }

    /// The usual undo, which needs no copy of the file.
    fn remove_last(&mut self, pair: &str) -> Result<()> {
        let length = self.lines.last().map_or(0, |line| line.bytes.start as u64);
        let file = File::options().write(true).open(&self.path);
        file.and_then(|file| file.set_len(length).and_then(|()| file.sync_all()))
            .map_err(cannot_write(&self.path))?;
        self.lines.pop();
        if let Some(mut places) = self.by_pair.remove(pair).filter(|places| places.len() > 1) {
            places.pop();
            self.by_pair.insert(pair.into(), places);
        }
        self.lacks_last_newline = false;
        self.seen = stamp(&self.path);
        Ok(())
    }

    /// `places` are in order.
    fn rewrite(&mut self, places: &[usize], mut new: Option<Value>) -> Result<()> {
        let old = contents(&self.path)?;
        // Until the new file is written, the next request must read the old one again.
        let is_unchanged = stamp(&self.path) == self.seen.take();
        ensure!(is_unchanged, "{} has just been changed\nhint: choose again", self.path.display());
        let mut bytes = Vec::with_capacity(old.len());
        self.by_pair.clear();
        for (place, mut line) in std::mem::take(&mut self.lines).into_iter().enumerate() {
            let start = bytes.len();
            if places.binary_search(&place).is_err() {
                bytes.extend(&old[line.bytes]);
            } else if let Some(row) = new.take() {
                bytes.extend(format!("{row}\n").bytes());
                line.row = row;
            } else {
                continue;
            }
            self.push(Line { row: line.row, bytes: start..bytes.len() });
        }
        disk::replace(&self.path, &bytes)?;
        self.lacks_last_newline = bytes.last().is_some_and(|&last| last != b'\n');
        self.seen = stamp(&self.path);
        Ok(())
    }

    /// Leaves the file in UTF-8 and with whole lines, so that rows can be added to it.
    fn read(&mut self, cut_line: CutLine) -> Result<()> {
        let mut seen = stamp(&self.path);
        let bytes = contents(&self.path)?;
        let (lines, whole) = parse(&bytes, &self.path, cut_line)?;
        if whole < bytes.len() {
            let shown = self.path.display();
            note(
                "warning",
                format_args!("the last line of {shown} was cut short, so that pair will come again"),
            );
        }
        if fs::read(&self.path).ok().as_deref() != Some(&bytes[..whole]) {
            disk::replace(&self.path, &bytes[..whole])?;
            seen = stamp(&self.path);
        }
        self.lines.clear();
        self.by_pair.clear();
        lines.into_iter().for_each(|line| self.push(line));
        self.lacks_last_newline = bytes[..whole].last().is_some_and(|&last| last != b'\n');
        self.seen = seen;
        Ok(())
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|file| Stamp { length: file.len(), modified: file.modified().ok() })
}

/// In UTF-8. A file that is absent is empty.
fn contents(path: &Path) -> Result<Vec<u8>> {
    let shown = path.display();
    ensure!(
        path.is_file() || !path.exists(),
        "{shown} is not a plain file\nhint: name one, such as labels.jsonl"
    );
    let mut bytes = Vec::new();
    let decode = |file| DecodeReaderBytesBuilder::new().strip_bom(true).build(file).read_to_end(&mut bytes);
    match File::open(path).and_then(decode) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => {
            Err(anyhow!("can't read {shown}: {cause}\nhint: check its permissions"))
        }
        _ => Ok(bytes),
    }
}

/// The rows, and the length of all but a last line that was cut short.
fn parse(bytes: &[u8], path: &Path, cut_line: CutLine) -> Result<(Vec<Line>, usize)> {
    let mut lines = Vec::new();
    let mut end = 0;
    for (text, number) in bytes.split_inclusive(|&byte| byte == b'\n').zip(1..) {
        let start = end;
        end += text.len();
        if text.trim_ascii().is_empty() {
            continue;
        }
        let begins_as_ours =
            || OPENINGS.iter().any(|opening| opening.bytes().zip(text).all(|(a, b)| a == *b));
        let row = match serde_json::from_slice::<Value>(text) {
            Err(cause)
                if cause.is_eof()
                    && !text.ends_with(b"\n")
                    && cut_line == CutLine::MayBeOurs
                    && begins_as_ours() =>
            {
                return Ok((lines, start));
            }
            row => row.unwrap_or_default(),
        };
        let place = format!("{}, line {number}", path.display());
        ensure!(
            row["pair_id"].is_string(),
            "{place}: this is no label of pistar's, so the file is left as it is\nhint: mend the line, or choose another --output"
        );
        disk::require_known_format(&row, FORMAT_VERSION, place)?;
        lines.push(Line { row, bytes: start..end });
    }
    Ok((lines, end))
}
