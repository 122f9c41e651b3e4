//! JSON Lines, or one JSON document that holds the rows. Either may have either extension.

use std::fmt;
use std::io::BufReader;
use std::path::Path;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::json_table::{LISTS, rows_of_table};
use super::nan::WithoutNan;
use super::record::{Record, Sink};
use super::text::{self, Meter, Metered, Text, unreadable};
use crate::{Error, Position, Result, RowProblem, Source};

pub(super) fn records(path: &Path, text: Text, sink: Sink) -> Result<()> {
    let (opening, mut text) = text::peek(path, text)?;
    let opening = String::from_utf8_lossy(&opening);
    if starts_a_list(&opening) {
        return list(path, text, sink);
    }

    // The first object is held back, since if it is the only one it may be a whole table.
    let mut first = None;
    let mut count = 0;
    let mut pass_on = |position: Position, record: Record| {
        count += 1;
        if count == 1 {
            first = Some((position, record));
            return Ok(());
        }
        if let Some((position, record)) = first.take() {
            sink(position, record)?;
        }
        sink(position, record)
    };
    let outcome = if opening.trim_start().lines().next().is_some_and(|line| line.trim_end() == "{") {
        indented_objects(path, text, &mut pass_on)
    } else {
        text::each_line(path, &mut text, &mut |line, bytes| {
            pass_on(Position::Line(line), Record::JsonLine(bytes))
        })
    };
    if let Some((position, record)) = first {
        only_object(position, record, sink)?;
    }
    outcome
}

fn starts_a_list(opening: &str) -> bool {
    let packed: String = opening.split_whitespace().collect();
    packed.starts_with('[') || LISTS.iter().any(|key| packed.starts_with(&format!("{{\"{key}\":[{{")))
}

fn only_object(position: Position, record: Record, sink: Sink) -> Result<()> {
    let rows = match &record {
        Record::JsonLine(bytes) => parse_line(bytes).ok().as_ref().and_then(rows_of_table),
        Record::Parsed(value, _) => rows_of_table(value),
        _ => None,
    };
    let Some(rows) = rows else { return sink(position, record) };
    for (number, row) in (1..).zip(rows) {
        sink(Position::Row(number), Record::Parsed(row, 0))?;
    }
    Ok(())
}

pub(super) fn parse_line(bytes: &[u8]) -> Result<Value, RowProblem> {
    // Joining files leaves their byte-order marks at the starts of lines.
    let line = text::checked(bytes)?.trim_start_matches('\u{feff}');
    // The second way is slower, and few lines need it.
    let value = serde_json::from_str(line);
    value.or_else(|error| serde_json::from_reader(WithoutNan::new(line.as_bytes())).or(Err(problem(&error))))
}

fn problem(error: &serde_json::Error) -> RowProblem {
    // The line is said elsewhere, and for JSON Lines the parser's own would mislead.
    match error.to_string().split(" at line ").next().unwrap_or_default() {
        "recursion limit exceeded" => RowProblem::TooDeep,
        cause => RowProblem::NotJson { cause: cause.into(), column: error.column() },
    }
}

fn metered<'a>(path: &'a Path, text: Text, meter: &'a Meter) -> Metered<'a, BufReader<WithoutNan<Text>>> {
    Metered { inner: BufReader::new(WithoutNan::new(text)), meter, path }
}

fn explain(path: &Path, error: serde_json::Error) -> Error {
    if error.is_io() {
        unreadable(path)(error.into())
    } else {
        Source::new(path, error.line()).error(problem(&error))
    }
}

/// One object after another, each on several lines, as `jq` prints them.
fn indented_objects(path: &Path, text: Text, sink: Sink) -> Result<()> {
    let meter = Meter::default();
    for value in serde_json::Deserializer::from_reader(metered(path, text, &meter)).into_iter() {
        let value = value.map_err(|error| explain(path, error))?;
        sink(Position::Line(meter.row_line()), Record::Parsed(value, meter.start_row()))?;
    }
    Ok(())
}

fn list(path: &Path, text: Text, sink: Sink) -> Result<()> {
    let meter = Meter::default();
    let mut failure = None;
    let mut parser = serde_json::Deserializer::from_reader(metered(path, text, &meter));
    let outcome = Rows { meter: &meter, sink, failure: &mut failure }
        .deserialize(&mut parser)
        .and_then(|()| parser.end());
    match failure {
        Some(error) => Err(error),
        None => outcome.map_err(|error| explain(path, error)),
    }
}

/// Hands on each row as it is parsed, so that the document is never held whole.
struct Rows<'a, 'b> {
    meter: &'a Meter,
    sink: Sink<'b>,
    /// The parser has no place for the sink's error.
    failure: &'a mut Option<Error>,
}

impl<'de> DeserializeSeed<'de> for Rows<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Rows<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of rows")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.meter.start_row();
        for number in 1.. {
            let Some(value) = list.next_element()? else { break };
            let position = Position::Item { line: self.meter.row_line(), number };
            if let Err(error) = (self.sink)(position, Record::Parsed(value, self.meter.start_row())) {
                *self.failure = Some(error);
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }

    /// The first key is one of `LISTS`.
    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        object.next_key::<String>()?;
        object.next_value_seed(self)?;
        while object.next_entry::<de::IgnoredAny, de::IgnoredAny>()?.is_some() {}
        Ok(())
    }
}
