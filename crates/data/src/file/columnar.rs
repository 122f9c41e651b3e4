//! Parquet and Arrow files, both read as batches of Arrow's arrays.

use std::cell::Cell;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use arrow_array::RecordBatchReader;
use arrow_ipc::reader::{FileReader, StreamReader};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::arrow_row::row_of_batch;
use super::record::{Record, Sink};
use super::text::{check_growth, unreadable};
use crate::{Error, Position, Renames, Result};

/// Few, since a dictionary lets a small page stand for any amount of text.
const PARQUET_BATCH_ROWS: usize = 64;
/// An Arrow file ends with one of these. `save_to_disk` writes streams.
const FILE_END: &[u8] = b"ARROW1";
const STREAM_END: &[u8] = &[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

pub(super) fn parquet_records(path: &Path, renames: &Renames, sink: Sink) -> Result<()> {
    let file = File::open(path).map_err(unreadable(path))?;
    let packed = file.metadata().map_err(unreadable(path))?.len();
    let builder = guarded(path, "Parquet", || ParquetRecordBatchReaderBuilder::try_new(file))?;
    let sizes = builder.metadata().row_groups().iter().map(|group| group.total_byte_size().unsigned_abs());
    check_growth(path, packed, sizes.fold(0, u64::saturating_add))?;
    let mut reader = guarded(path, "Parquet", || builder.with_batch_size(PARQUET_BATCH_ROWS).build())?;
    records(path, "Parquet", packed, &mut reader, renames, sink)
}

pub(super) fn arrow_records(path: &Path, renames: &Renames, sink: Sink) -> Result<()> {
    let mut file = File::open(path).map_err(unreadable(path))?;
    let packed = file.metadata().map_err(unreadable(path))?.len();
    let mut end = Vec::new();
    file.seek(SeekFrom::Start(packed.saturating_sub(STREAM_END.len() as u64)))
        .and_then(|_| file.read_to_end(&mut end))
        .and_then(|_| file.rewind())
        .map_err(unreadable(path))?;

    let file = BufReader::new(file);
    let mut reader: Box<dyn RecordBatchReader> = if end.ends_with(FILE_END) {
        Box::new(guarded(path, "Arrow", || FileReader::try_new(file, None))?)
    } else if end == STREAM_END {
        Box::new(guarded(path, "Arrow", || StreamReader::try_new(file, None))?)
    } else {
        // The library would take a stream that was cut between two batches as whole.
        return Err(Error::damaged_file(path, "Arrow", "it lacks the mark that ends one"));
    };
    records(path, "Arrow", packed, &mut *reader, renames, sink)
}

fn records(
    path: &Path,
    format: &'static str,
    packed: u64,
    reader: &mut dyn RecordBatchReader,
    renames: &Renames,
    sink: Sink,
) -> Result<()> {
    let mut number = 0;
    let mut unpacked = 0;
    while let Some(batch) = guarded(path, format, || reader.next().transpose())? {
        for index in 0..batch.num_rows() {
            let (row, bytes) =
                guarded(path, format, || Ok::<_, Error>(row_of_batch(&batch, index, renames)))?;
            number += 1;
            unpacked += bytes as u64;
            check_growth(path, packed, unpacked)?;
            sink(
                Position::Row(number),
                row.map_or_else(Record::Malformed, |row| Record::Parsed(row, bytes)),
            )?;
        }
    }
    Ok(())
}

thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });

/// Keeps the panics that become errors of a damaged file from being printed too. Other panics still are.
///
/// It replaces the process's panic hook, so it is for a program's `main` to call.
pub fn hide_caught_panics() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !IS_GUARDED.get() {
            usual(panic)
        }
    }));
}

/// The libraries panic on some damaged files. That becomes an error.
fn guarded<T, E: ToString>(
    path: &Path,
    format: &'static str,
    read: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    IS_GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_GUARDED.set(false);
    match outcome {
        Ok(outcome) => outcome.map_err(|cause| Error::damaged_file(path, format, cause)),
        Err(_) => Err(Error::damaged_file(path, format, "its contents don't agree with its schema")),
    }
}
