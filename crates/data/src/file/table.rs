//! CSV and TSV, as spreadsheets save them.

use std::io::Read;
use std::path::Path;

use csv::{ByteRecord, ReaderBuilder};
use serde_json::{Map, Value};

use super::quotes::StrictQuotes;
use super::record::{Record, Sink, is_known_column};
use super::text::{self, Meter, Metered, Text, unreadable};
use crate::shape::{CHAT_COLUMNS, TEXT_COLUMNS};
use crate::{Error, Position, Renames, Result, RowProblem, Source};

const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];

pub(super) struct Header {
    pub delimiter: u8,
    /// How many of its names pistar reads.
    pub known_names: usize,
    pub width: usize,
    /// Titles and empty rows above it.
    pub lines_before: usize,
    bytes_before: usize,
    is_spaced: bool,
}

/// `usual_delimiter` is taken where the header has only one column.
pub(super) fn records(
    path: &Path,
    text: Text,
    usual_delimiter: u8,
    renames: &Renames,
    sink: Sink,
) -> Result<()> {
    let (opening, mut text) = text::peek(path, text)?;
    let Some(header) = find_header(&opening, usual_delimiter, renames) else {
        let first = opening.split(|&byte| byte == b'\n').find(|line| !line.trim_ascii().is_empty());
        let Some(first) = first else { return Ok(()) };
        let first = text::checked(first).map_err(|problem| Source::new(path, 1).error(problem))?;
        return Err(Error::NoHeader { path: path.into(), first: first.chars().take(80).collect() });
    };
    text.read_exact(&mut vec![0; header.bytes_before]).map_err(unreadable(path))?;

    let meter = Meter::default();
    // With this line ending, the last row's line is counted as the others' are.
    let inner = StrictQuotes::new(
        text.chain(&b"\n"[..]),
        header.delimiter,
        header.is_spaced,
        path,
        header.lines_before + 1,
    );
    let mut reader = parser(header.delimiter).from_reader(Metered { inner, meter: &meter, path });
    let mut cells = ByteRecord::new();
    let mut names = None;
    loop {
        let after_last = header.lines_before + reader.position().line() as usize;
        let is_read = reader.read_byte_record(&mut cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(cause) => match unreadable(path)(cause) {
                Error::Row { problem: problem @ RowProblem::TooLarge, .. } => {
                    Source::new(path, after_last).error(problem)
                }
                other => other,
            },
            other => Error::damaged_file(path, "CSV", format!("{other:?}")),
        })?;
        if !is_read {
            return Ok(());
        }
        let newlines = cells.as_slice().iter().filter(|&&byte| byte == b'\n').count();
        let line = header.lines_before + reader.position().line() as usize - 1 - newlines;
        meter.start_row();
        match &names {
            None => {
                names = Some(column_names(&cells).map_err(|problem| Source::new(path, line).error(problem))?)
            }
            Some(_) if cells.as_slice().trim_ascii().is_empty() => {}
            // Joining files leaves their headers among the rows.
            Some(names) if is_header_again(names, &cells) => {}
            Some(names) => {
                let parsed = |row| Record::Parsed(Value::Object(row), cells.as_slice().len());
                sink(
                    Position::Line(line),
                    row(names, &cells, header.delimiter, renames).map_or_else(Record::Malformed, parsed),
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
pub(super) fn find_header(opening: &[u8], usual_delimiter: u8, renames: &Renames) -> Option<Header> {
    let lines: Vec<&[u8]> = opening.split_inclusive(|&byte| byte == b'\n').collect();
    let filled_cells = |line: &[u8], delimiter: u8| -> Vec<String> {
        let cells = parser(delimiter).from_reader(line).into_byte_records().next().and_then(Result::ok);
        let names = cells.iter().flatten().map(|cell| renames.meaning(&String::from_utf8_lossy(cell)));
        names.filter(|name| !name.is_empty()).collect()
    };
    let known_names = |line: &[u8], delimiter: u8| {
        filled_cells(line, delimiter).iter().filter(|name| is_known_column(name)).count()
    };
    let (lines_before, line, delimiter) = lines.iter().enumerate().find_map(|(number, line)| {
        // With one column all agree, and the last is taken.
        let delimiter = DELIMITERS
            .into_iter()
            .rev()
            .chain([usual_delimiter])
            .max_by_key(|&delimiter| known_names(line, delimiter))?;
        (known_names(line, delimiter) > 0).then_some((number, line, delimiter))
    })?;

    // Below a row as full as itself, one such name is more likely a cell that happens to say "text".
    let above = &lines[..lines_before];
    let width = filled_cells(line, delimiter).len();
    let known_names = known_names(line, delimiter);
    let is_full = |line: &&[u8]| filled_cells(line, delimiter).len() >= width.max(2);
    let is_header = known_names > 1 || !above.iter().any(is_full);
    is_header.then(|| Header {
        delimiter,
        known_names,
        width,
        is_spaced: line.windows(2).any(|pair| pair == [delimiter, b' ']),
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

/// With one column, a row may really be the word "text".
fn is_header_again(names: &[String], cells: &ByteRecord) -> bool {
    let is_name = |(name, cell): (&String, &[u8])| {
        cell.strip_prefix("\u{feff}".as_bytes()).unwrap_or(cell).trim_ascii() == name.as_bytes()
    };
    names.len() > 1 && names.len() == cells.len() && names.iter().zip(cells).all(is_name)
}

fn row(
    names: &[String],
    cells: &ByteRecord,
    delimiter: u8,
    renames: &Renames,
) -> Result<Map<String, Value>, RowProblem> {
    let has_spare_text = cells.iter().skip(names.len()).any(|cell| !cell.trim_ascii().is_empty());
    if has_spare_text || names.iter().skip(cells.len()).any(|name| !name.is_empty()) {
        return Err(RowProblem::CellCount { cells: cells.len(), columns: names.len() });
    }
    let named = names.iter().zip(cells).filter(|(name, _)| !name.is_empty());
    named
        .map(|(name, cell)| {
            Ok((name.clone(), value(&renames.meaning(name), text::checked(cell)?, delimiter)?))
        })
        .collect()
}

/// Where the comma is the decimal mark, a spreadsheet separates with semicolons. It may use tabs anywhere, so there
/// a comma before three digits is taken to group thousands.
fn may_have_decimal_comma(cell: &str, delimiter: u8) -> bool {
    let Some((whole, fraction)) = cell.split_once(',') else { return false };
    let groups_thousands = fraction.len() == 3 && whole.trim_start_matches('-') != "0";
    if delimiter == b',' || (delimiter == b'\t' && groups_thousands) {
        return false;
    }
    let is_whole = whole.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || "-.".contains(c));
    is_whole && !fraction.is_empty() && fraction.bytes().all(|digit| digit.is_ascii_digit())
}

/// A cell is text, unless its column must be something else. Other columns reach a reward as they were typed.
fn value(column: &str, cell: &str, delimiter: u8) -> Result<Value, RowProblem> {
    let bare = cell.trim();
    let holds_list =
        CHAT_COLUMNS.contains(&column) || (TEXT_COLUMNS.contains(&column) && bare.starts_with("[{"));
    Ok(match (column, bare.to_lowercase().as_str()) {
        ("margin" | "tie", "") => Value::Null,
        ("margin", number) => number.replace(',', ".").parse::<f64>().map_or(cell.into(), Value::from),
        ("answer", number) if may_have_decimal_comma(number, delimiter) => {
            return Err(RowProblem::DecimalComma { cell: bare.into() });
        }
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
