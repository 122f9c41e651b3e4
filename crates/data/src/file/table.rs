//! CSV and TSV, as spreadsheets save them.

use std::io::Read;
use std::path::Path;

use csv::{ByteRecord, ReaderBuilder};
use serde_json::{Map, Value};

use super::record::{Record, Sink};
use super::text::{self, Meter, Metered, unreadable};
use crate::shape::{CHAT_COLUMNS, TEXT_COLUMNS};
use crate::{Error, Position, Renames, Result, RowProblem, Source};

const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];
/// The header must start within this much of the file.
const OPENING_BYTES: u64 = 64 << 10;
/// Follows the file as a last row. The parser doesn't report a quote that is never closed, but that swallows this.
const END: &str = "\u{f8f0}end\u{f8f1}";

struct Header {
    delimiter: u8,
    /// Titles and empty rows above it.
    lines_before: usize,
    bytes_before: usize,
}

pub(super) fn records(path: &Path, renames: &Renames, sink: Sink) -> Result<()> {
    let (mut rest, mut opening) = (text::open(path)?, Vec::new());
    rest.by_ref().take(OPENING_BYTES).read_to_end(&mut opening).map_err(unreadable(path))?;
    let Some(header) = find_header(&opening, renames) else {
        let first = opening.split(|&byte| byte == b'\n').find(|line| !line.trim_ascii().is_empty());
        let Some(first) = first else { return Ok(()) };
        let first = text::checked(first).map_err(|problem| Source::new(path, 1).error(problem))?;
        return Err(Error::NoHeader { path: path.into(), first: first.chars().take(80).collect() });
    };

    let (meter, end) = (Meter::default(), format!("\n{END}\n"));
    let inner = opening[header.bytes_before..].chain(rest).chain(end.as_bytes());
    let mut reader = parser(header.delimiter).from_reader(Metered { inner, meter: &meter, path });
    let (mut cells, mut names) = (ByteRecord::new(), None);
    loop {
        let after_last = header.lines_before + reader.position().line() as usize;
        let is_read = reader.read_byte_record(&mut cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(cause) => match unreadable(path)(cause) {
                Error::Row { problem, .. } => Source::new(path, after_last).error(problem),
                other => other,
            },
            other => Error::damaged_file(path, "CSV", format!("{other:?}")),
        })?;
        if !is_read || cells.as_slice() == END.as_bytes() {
            return Ok(());
        }
        if cells.as_slice().ends_with(end.as_bytes()) {
            return Err(Source::new(path, after_last).error(RowProblem::OpenQuote));
        }
        let newlines = cells.as_slice().iter().filter(|&&byte| byte == b'\n').count();
        let line = header.lines_before + reader.position().line() as usize - 1 - newlines;
        meter.start_row();
        match &names {
            None => {
                names = Some(column_names(&cells).map_err(|problem| Source::new(path, line).error(problem))?)
            }
            Some(_) if cells.as_slice().trim_ascii().is_empty() => {}
            Some(names) => {
                let parsed = |row| Record::Parsed(Value::Object(row), cells.as_slice().len());
                sink(
                    Position::Line(line),
                    row(names, &cells, renames).map_or_else(Record::Malformed, parsed),
                )?;
            }
        }
    }
}

fn parser(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    builder
}

/// The first line that names a column that pistar reads, with the delimiter under which it names the most.
fn find_header(opening: &[u8], renames: &Renames) -> Option<Header> {
    let lines: Vec<&[u8]> = opening.split_inclusive(|&byte| byte == b'\n').collect();
    let filled_cells = |line: &[u8], delimiter: u8| -> Vec<String> {
        let cells = parser(delimiter).from_reader(line).into_byte_records().next().and_then(Result::ok);
        let names = cells.iter().flatten().map(|cell| renames.meaning(&String::from_utf8_lossy(cell)));
        names.filter(|name| !name.is_empty()).collect()
    };
    let known_names = |line: &[u8], delimiter: u8| {
        let is_known = |name: &&String| TEXT_COLUMNS.iter().chain(&CHAT_COLUMNS).any(|known| name == known);
        filled_cells(line, delimiter).iter().filter(is_known).count()
    };
    let (lines_before, line, delimiter) = lines.iter().enumerate().find_map(|(number, line)| {
        // With one column, all agree, and the first is as good as any.
        let delimiter = DELIMITERS.into_iter().rev().max_by_key(|&delimiter| known_names(line, delimiter))?;
        (known_names(line, delimiter) > 0).then_some((number, line, delimiter))
    })?;

    // Below a row as full as itself, one such name is more likely a cell that happens to say "text".
    let (above, width) = (&lines[..lines_before], filled_cells(line, delimiter).len());
    let is_full = |line: &&[u8]| filled_cells(line, delimiter).len() >= width.max(2);
    let is_header = known_names(line, delimiter) > 1 || !above.iter().any(is_full);
    is_header.then(|| Header {
        delimiter,
        lines_before,
        bytes_before: above.iter().map(|line| line.len()).sum(),
    })
}

fn column_names(cells: &ByteRecord) -> Result<Vec<String>, RowProblem> {
    let mut names: Vec<String> = Vec::new();
    for cell in cells {
        let name = text::checked(cell)?.trim().to_owned();
        if !name.is_empty() && names.contains(&name) {
            return Err(RowProblem::RepeatedKey { key: name });
        }
        names.push(name);
    }
    Ok(names)
}

fn row(names: &[String], cells: &ByteRecord, renames: &Renames) -> Result<Map<String, Value>, RowProblem> {
    let has_spare_text = cells.iter().skip(names.len()).any(|cell| !cell.trim_ascii().is_empty());
    if has_spare_text || names.iter().skip(cells.len()).any(|name| !name.is_empty()) {
        return Err(RowProblem::CellCount { cells: cells.len(), columns: names.len() });
    }
    let named = names.iter().zip(cells).filter(|(name, _)| !name.is_empty());
    named
        .map(|(name, cell)| Ok((name.clone(), value(&renames.meaning(name), text::checked(cell)?)?)))
        .collect()
}

/// A cell is text, unless its column must be something else. Other columns reach a reward as they were typed.
fn value(column: &str, cell: &str) -> Result<Value, RowProblem> {
    let bare = cell.trim();
    let holds_list =
        CHAT_COLUMNS.contains(&column) || (TEXT_COLUMNS.contains(&column) && bare.starts_with("[{"));
    Ok(match (column, bare.to_lowercase().as_str()) {
        ("margin" | "tie", "") => Value::Null,
        ("margin", number) => number.replace(',', ".").parse::<f64>().map_or(cell.into(), Value::from),
        ("tie", "true" | "yes" | "1") => true.into(),
        ("tie", "false" | "no" | "0") => false.into(),
        (_, "") if holds_list => Value::Null,
        _ if holds_list => match serde_json::from_str::<Value>(bare) {
            // A response may itself be a list in JSON.
            Ok(list)
                if CHAT_COLUMNS.contains(&column)
                    || list[0].get("role").or(list[0].get("from")).is_some() =>
            {
                list
            }
            Err(_) if bare.contains("'role':") || bare.contains("'from':") => {
                return Err(RowProblem::PythonList { key: column.into() });
            }
            _ => cell.into(),
        },
        _ => cell.into(),
    })
}
