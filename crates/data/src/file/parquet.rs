//! Parquet.

use std::cell::Cell;
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::Value;

use super::record::{Record, Sink};
use super::text::{check_growth, unreadable};
use crate::limits::MOST_ROW_BYTES;
use crate::{Error, Position, Result, RowProblem};

pub(super) fn records(path: &Path, sink: Sink) -> Result<()> {
    let file = File::open(path).map_err(unreadable(path))?;
    let packed = file.metadata().map_err(unreadable(path))?.len();
    let reader = guarded(path, || SerializedFileReader::new(file))?;
    let groups = reader.metadata().row_groups().iter();
    check_growth(
        path,
        packed,
        groups.fold(0, |sum: u64, group| sum.saturating_add(group.total_byte_size().unsigned_abs())),
    )?;

    let (mut rows, mut unpacked) = (guarded(path, || reader.get_row_iter(None))?, 0);
    for number in 1.. {
        let Some(value) = guarded(path, || Ok(rows.next().transpose()?.map(|row| row.to_json_value())))?
        else {
            break;
        };
        // A dictionary lets a small page stand for any amount of text.
        let bytes = size(&value);
        unpacked += bytes as u64;
        check_growth(path, packed, unpacked)?;
        let record = if bytes > MOST_ROW_BYTES {
            Record::Malformed(RowProblem::TooLarge)
        } else {
            Record::Parsed(value, bytes)
        };
        sink(Position::Row(number), record)?;
    }
    Ok(())
}

/// The library panics on some damaged files. That becomes an error, and is not printed; other panics still are.
fn guarded<T>(path: &Path, read: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T> {
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_GUARDED.get() {
                usual(panic)
            }
        }));
    });

    IS_GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_GUARDED.set(false);
    match outcome {
        Ok(outcome) => outcome.map_err(|cause| Error::damaged_file(path, "Parquet", cause)),
        Err(_) => Err(Error::damaged_file(path, "Parquet", "its contents don't agree with its schema")),
    }
}

fn size(value: &Value) -> usize {
    8 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields.values().map(size).sum(),
        _ => 0,
    }
}
