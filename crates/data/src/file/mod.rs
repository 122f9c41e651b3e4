//! Reads rows from files, a batch at a time, or from memory.

mod format;
mod json;
mod parquet;
mod record;
mod search;
mod table;
mod text;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use serde_json::Value;

use self::format::Format;
use self::record::{Record, Sink};
pub use self::search::{data_files, files_of_split, is_data_file, matches_pattern};
pub(crate) use self::text::read_text;
use crate::{BadRows, Error, Position, Renames, Result, Row, Source};

const BATCH_BYTES: usize = 8 << 20;
const BATCH_ROWS: usize = 8192;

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
        let mut tally = Tally::default();
        let mut finish = |records| {
            let rows = self.parse_all(records, &mut tally)?;
            if rows.is_empty() { Ok(()) } else { visit(rows) }
        };
        for path in files {
            let file: Arc<Path> = path.as_path().into();
            let mut batch = Vec::new();
            let mut bytes = 0;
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
        tally.finish(files.first().cloned().unwrap_or_default())
    }

    /// Reads rows from memory, as it would from a file called `name`. There is at least one row.
    pub fn read_values(&self, name: &str, values: &[Value]) -> Result<(Vec<Row>, BadRows)> {
        let file: Arc<Path> = Path::new(name).into();
        let records = (1..).zip(values).map(|(number, value)| {
            let source = Source { file: file.clone(), position: Position::Row(number) };
            // Sizes only divide a file into batches.
            (source, Record::Parsed(value.clone(), 0))
        });
        let mut tally = Tally::default();
        let rows = self.parse_all(records.collect(), &mut tally)?;
        Ok((rows, tally.finish(name.into())?))
    }

    /// Uses all cores. The error is that of the first bad row in order.
    fn parse_all(&self, records: Vec<(Source, Record)>, tally: &mut Tally) -> Result<Vec<Row>> {
        let outcomes: Vec<_> =
            records.into_par_iter().map(|(source, record)| self.parse(source, record)).collect();
        let mut rows = Vec::with_capacity(outcomes.len());
        for outcome in outcomes {
            match outcome {
                Ok(row) => rows.extend(row),
                Err(error) if self.skips_bad_rows => tally.skipped.add(&error),
                Err(error) => return Err(error),
            }
        }
        tally.kept += rows.len();
        Ok(rows)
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

/// What has become of the rows read so far.
#[derive(Default)]
struct Tally {
    kept: usize,
    skipped: BadRows,
}

impl Tally {
    /// Gives the skipped rows, or an error if none was kept.
    fn finish(self, path: PathBuf) -> Result<BadRows> {
        match (self.kept, &self.skipped.first) {
            (0, Some(first)) => Err(Error::OnlyBadRows { first: first.clone() }),
            (0, None) => Err(Error::NoRows { path }),
            _ => Ok(self.skipped),
        }
    }
}
