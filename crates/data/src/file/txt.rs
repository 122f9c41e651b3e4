//! Files named `.txt`. They hold a row on each line, unless a spreadsheet or an editor gave that name to a table
//! or to JSON.

use std::path::Path;

use serde_json::Value;

use super::record::{Record, Sink, is_known_column};
use super::{json, table, text};
use crate::{Position, Renames, Result};

/// How many lines of titles may stand above a table's header.
const MOST_TITLE_LINES: usize = 5;
const LONGEST_COLUMN_NAME: usize = 24;

pub(super) fn records(path: &Path, renames: &Renames, sink: Sink) -> Result<()> {
    let (opening, mut text) = text::peek(path, text::open(path)?)?;
    let start = String::from_utf8_lossy(&opening);
    if is_json(&start, renames) {
        return json::records(path, text, sink);
    }
    if has_known_header(&opening, renames) || has_other_header(&start) {
        return table::records(path, text, b'\t', renames, sink);
    }
    text::each_line(path, &mut text, &mut |line, bytes| sink(Position::Line(line), Record::TextLine(bytes)))
}

/// Whether it starts with an object, perhaps in a list, that has a column that pistar reads.
fn is_json(opening: &str, renames: &Renames) -> bool {
    let first = opening.trim_start().trim_start_matches('[');
    match serde_json::Deserializer::from_str(first).into_iter().next() {
        Some(Ok(Value::Object(row))) => row.keys().any(|key| is_known_column(&renames.meaning(key))),
        _ => false,
    }
}

/// In prose, a line with commas or a later line may well have the one word "text".
fn has_known_header(opening: &[u8], renames: &Renames) -> bool {
    table::find_header(opening, b'\t', renames).is_some_and(|header| {
        let is_clear = header.known_names > 1 || (header.delimiter == b'\t' && header.width > 1);
        (is_clear && header.lines_before <= MOST_TITLE_LINES)
            || (header.width == 1 && header.lines_before == 0)
    })
}

/// Single words with tabs between them, above a line with tabs. The table's reader then asks which is which.
fn has_other_header(opening: &str) -> bool {
    let is_name = |cell: &str| {
        (1..=LONGEST_COLUMN_NAME).contains(&cell.len())
            && cell.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    let mut lines = opening.lines();
    lines.next().is_some_and(|first| first.contains('\t') && first.split('\t').all(is_name))
        && lines.any(|line| line.contains('\t'))
}
