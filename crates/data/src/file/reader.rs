//! Reads rows from files, a batch at a time, or from memory.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use serde_json::{Map, Value};

use super::format::Format;
use super::record::{Record, Sink};
use super::{columnar, json, table, text, txt};
use crate::renames::with_columns;
use crate::{BadRows, Error, Position, Renames, Result, Row, Source};

const BATCH_BYTES: usize = 8 << 20;
const BATCH_ROWS: usize = 8192;

#[derive(Clone, Debug, Default)]
pub struct Reader {
    /// The only columns that are read, by their names in the data.
    pub columns: Option<Vec<String>>,
    pub renames: Renames,
    pub skips_bad_rows: bool,
    /// For every row.
    pub system_prompt: Option<String>,
    /// For every row's chat template.
    pub template_variables: Map<String, Value>,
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
        self.each_batch_within(&[(files, 0..usize::MAX)], visit)
    }

    /// Each range counts rows through its files, malformed ones too.
    pub(super) fn each_batch_within(
        &self,
        parts: &[(&[PathBuf], Range<usize>)],
        visit: &mut dyn FnMut(Vec<Row>) -> Result<()>,
    ) -> Result<BadRows> {
        let mut tally = Tally::default();
        let mut finish = |records| {
            let rows = self.parse_all(records, &mut tally)?;
            if rows.is_empty() { Ok(()) } else { visit(rows) }
        };
        for (files, range) in parts {
            let mut batch = Vec::new();
            let mut bytes = 0;
            let outcome = self.each_record(files, range, &mut |source, record| {
                bytes += record.bytes();
                batch.push((source, record));
                if bytes < BATCH_BYTES && batch.len() < BATCH_ROWS {
                    return Ok(());
                }
                bytes = 0;
                finish(std::mem::take(&mut batch))
            });
            // A bad row is reported before whatever stopped the reader after it.
            finish(batch).and(outcome)?;
        }
        tally.finish(parts.iter().find_map(|(files, _)| files.first()).cloned().unwrap_or_default())
    }

    /// Malformed rows count too.
    pub(super) fn count(&self, files: &[PathBuf]) -> Result<usize> {
        let mut count = 0;
        self.each_record(files, &(0..usize::MAX), &mut |_, _| {
            count += 1;
            Ok(())
        })?;
        Ok(count)
    }

    /// Reads no further than the end of the range.
    fn each_record(
        &self,
        files: &[PathBuf],
        range: &Range<usize>,
        visit: &mut dyn FnMut(Source, Record) -> Result<()>,
    ) -> Result<()> {
        let mut index = 0;
        for path in files {
            let file: Arc<Path> = path.as_path().into();
            let mut is_past_range = false;
            let outcome = self.records(path, &mut |position, record| {
                is_past_range = index >= range.end;
                index += 1;
                if is_past_range {
                    // Only an error stops a format's reader. This one is dropped below.
                    return Err(Error::NoRows { path: path.clone() });
                }
                if index > range.start {
                    visit(Source { file: file.clone(), position }, record)
                } else {
                    Ok(())
                }
            });
            if is_past_range {
                break;
            }
            outcome?;
        }
        Ok(())
    }

    /// Reads rows from memory, as it would from a file called `name`. There is at least one row.
    pub fn read_values(&self, name: &str, values: &[Value]) -> Result<(Vec<Row>, BadRows)> {
        self.read_values_at(name, values, 0..values.len())
    }

    pub(super) fn read_values_at(
        &self,
        name: &str,
        values: &[Value],
        indices: impl Iterator<Item = usize>,
    ) -> Result<(Vec<Row>, BadRows)> {
        let file: Arc<Path> = Path::new(name).into();
        let records = indices.map(|index| {
            let source = Source { file: file.clone(), position: Position::Row(index + 1) };
            // Sizes only divide a file into batches.
            (source, Record::Parsed(values[index].clone(), 0))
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
                Ok(row) => rows.push(row),
                Err(error) if self.skips_bad_rows => tally.skipped.add(&error),
                Err(error) => return Err(error),
            }
        }
        tally.kept += rows.len();
        Ok(rows)
    }

    fn records(&self, path: &Path, sink: Sink) -> Result<()> {
        match Format::of(path).unwrap_or(Format::Json) {
            Format::Json => json::records(path, text::open(path)?, sink),
            Format::Parquet => columnar::parquet_records(path, &self.renames, sink),
            Format::Arrow => columnar::arrow_records(path, &self.renames, sink),
            Format::Csv => table::records(path, text::open(path)?, b',', &self.renames, sink),
            Format::Tsv => table::records(path, text::open(path)?, b'\t', &self.renames, sink),
            Format::Text => txt::records(path, &self.renames, sink),
            Format::Unsupported(format) => Err(Error::UnsupportedFormat { path: path.into(), format }),
        }
    }

    fn parse(&self, source: Source, record: Record) -> Result<Row> {
        let mut row = self.parse_as_written(source, record)?;
        self.complete(&mut row);
        Ok(row)
    }

    /// Adds what every row is to have.
    pub fn complete(&self, row: &mut Row) {
        if let Some(text) = &self.system_prompt {
            row.add_system(text);
        }
        row.add_template_variables(&self.template_variables);
    }

    fn parse_as_written(&self, source: Source, record: Record) -> Result<Row> {
        let value = match record {
            Record::TextLine(bytes) => {
                let line = text::checked(&bytes).map_err(|problem| source.error(problem))?;
                return Ok(Row::from_line(line, source));
            }
            Record::JsonLine(bytes) => json::parse_line(&bytes),
            Record::Parsed(value, _) => Ok(value),
            Record::Malformed(problem) => Err(problem),
        };
        let value = value
            .and_then(|value| with_columns(value, self.columns.as_deref()))
            .and_then(|value| self.renames.applied_to(value))
            .map_err(|problem| source.error(problem))?;
        Row::from_json(value, source)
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
