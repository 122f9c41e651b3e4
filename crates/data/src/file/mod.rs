//! Files to rows, a batch at a time.

mod json;
mod parquet;
mod search;
mod table;
mod text;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use serde_json::Value;

pub use self::search::{data_files, files_of_split, is_data_file, matches_pattern};
pub(crate) use self::text::{MOST_GROWTH, read_text};
use crate::{BadRows, Error, Position, Renames, Result, Row, RowProblem, Source};

/// Some four million tokens.
pub(crate) const MOST_ROW_BYTES: usize = 16 << 20;
const BATCH_BYTES: usize = 8 << 20;
const BATCH_ROWS: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    /// JSON Lines, or one JSON document.
    Json,
    Parquet,
    /// With commas, semicolons or tabs.
    Table,
    Text,
}

impl Format {
    /// By the name's extension, before any `.gz`.
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        match name.trim_end_matches(".gz").rsplit_once('.')?.1 {
            "jsonl" | "ndjson" | "json" => Some(Self::Json),
            "parquet" => Some(Self::Parquet),
            "csv" | "tsv" => Some(Self::Table),
            "txt" => Some(Self::Text),
            _ => None,
        }
    }
}

/// A row as its file's reader leaves it, for the other cores to finish.
enum Record {
    JsonLine(Vec<u8>),
    TextLine(Vec<u8>),
    /// With its size in bytes.
    Parsed(Value, usize),
    Malformed(RowProblem),
}

/// Takes a file's records in order.
type Sink<'a> = &'a mut dyn FnMut(Position, Record) -> Result<()>;

#[derive(Clone, Debug, Default)]
pub struct Reader {
    pub renames: Renames,
    pub skips_bad_rows: bool,
}

/// Reads one file as it is. There is at least one row.
pub fn read_rows(path: &Path) -> Result<Vec<Row>> {
    Ok(Reader::default().read(&[path.into()])?.0)
}

impl Reader {
    /// There is at least one row.
    pub fn read(&self, files: &[PathBuf]) -> Result<(Vec<Row>, BadRows)> {
        let mut rows = Vec::new();
        let skipped = self.each_batch(files, &mut |batch| {
            rows.extend(batch);
            Ok(())
        })?;
        Ok((rows, skipped))
    }

    /// Holds only a few megabytes of the files at once. No batch is empty, and there is at least one.
    pub fn each_batch(
        &self,
        files: &[PathBuf],
        visit: &mut dyn FnMut(Vec<Row>) -> Result<()>,
    ) -> Result<BadRows> {
        let (mut skipped, mut kept) = (BadRows::default(), 0);
        let mut finish = |records: Vec<(Source, Record)>| {
            let mut rows = Vec::with_capacity(records.len());
            for parsed in
                records.into_par_iter().map(|(source, record)| self.parse(source, record)).collect::<Vec<_>>()
            {
                match parsed {
                    Ok(row) => rows.extend(row),
                    Err(error) if self.skips_bad_rows => skipped.add(&error),
                    Err(error) => return Err(error),
                }
            }
            kept += rows.len();
            if rows.is_empty() { Ok(()) } else { visit(rows) }
        };
        for path in files {
            let (file, mut batch, mut bytes): (Arc<Path>, _, _) = (path.as_path().into(), Vec::new(), 0);
            let outcome = self.records(path, &mut |position, record| {
                bytes += record.bytes();
                batch.push((Source { file: file.clone(), position }, record));
                if bytes < BATCH_BYTES && batch.len() < BATCH_ROWS {
                    return Ok(());
                }
                bytes = 0;
                finish(std::mem::take(&mut batch))
            });
            // A bad row is reported before whatever stopped the reader after it.
            finish(batch).and(outcome)?;
        }
        match (kept, &skipped.first) {
            (0, Some(first)) => Err(Error::OnlyBadRows { first: first.clone() }),
            (0, None) => Err(Error::NoRows { path: files.first().cloned().unwrap_or_default() }),
            _ => Ok(skipped),
        }
    }

    fn records(&self, path: &Path, sink: Sink) -> Result<()> {
        match Format::of(path).unwrap_or(Format::Json) {
            Format::Json => json::records(path, sink),
            Format::Parquet => parquet::records(path, sink),
            Format::Table => table::records(path, &self.renames, sink),
            Format::Text => text::each_line(path, &mut text::open(path)?, 1, &mut |line, bytes| {
                sink(Position::Line(line), Record::TextLine(bytes))
            }),
        }
    }

    /// `None` for a line that holds only space.
    fn parse(&self, source: Source, record: Record) -> Result<Option<Row>> {
        let value = match record {
            Record::TextLine(bytes) => {
                let line = text::checked(&bytes).map_err(|problem| source.error(problem))?;
                return Ok((!line.trim().is_empty()).then(|| Row::from_line(line, source)));
            }
            Record::JsonLine(bytes) => match text::checked(&bytes) {
                Ok(line) if line.trim().is_empty() => return Ok(None),
                line => line.and_then(json::parse_line),
            },
            Record::Parsed(value, _) => Ok(value),
            Record::Malformed(problem) => Err(problem),
        };
        let value = value
            .and_then(|value| self.renames.applied_to(value))
            .map_err(|problem| source.error(problem))?;
        Row::from_json(value, source).map(Some)
    }
}

impl Record {
    fn bytes(&self) -> usize {
        match self {
            Self::JsonLine(bytes) | Self::TextLine(bytes) => bytes.len(),
            Self::Parsed(_, bytes) => *bytes,
            Self::Malformed(_) => 0,
        }
    }
}

fn unreadable(path: &Path) -> impl Fn(std::io::Error) -> Error {
    |cause| match cause.downcast() {
        Ok(error) => error,
        Err(cause) => Error::Read { path: path.into(), cause },
    }
}
