//! JSON Lines, or one JSON document that lists the rows. Either may have either extension.

use std::fmt;
use std::io::{BufRead, Read};
use std::path::Path;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::record::{Record, Sink};
use super::text::{self, Meter, Metered, unreadable};
use crate::{Error, Position, Result, RowProblem, Source};

/// Enough of a file to see how it starts.
const OPENING_BYTES: u64 = 4096;
/// The keys under which a document may list its rows.
const LISTS: [&str; 3] = ["data", "rows", "train"];

pub(super) fn records(path: &Path, sink: Sink) -> Result<()> {
    let (mut rest, mut opening) = (text::open(path)?, Vec::new());
    rest.by_ref().take(OPENING_BYTES).read_to_end(&mut opening).map_err(unreadable(path))?;
    let is_document = starts_a_document(&String::from_utf8_lossy(&opening));
    let mut whole = opening.as_slice().chain(rest);
    if is_document {
        return document(path, whole, sink);
    }
    text::each_line(path, &mut whole, 1, &mut |line, bytes| {
        sink(Position::Line(line), Record::JsonLine(bytes))
    })
}

fn starts_a_document(opening: &str) -> bool {
    let packed: String = opening.split_whitespace().collect();
    packed.starts_with('[') || LISTS.iter().any(|key| packed.starts_with(&format!("{{\"{key}\":[{{")))
}

pub(super) fn parse_line(text: &str) -> Result<Value, RowProblem> {
    // Joining files leaves their byte-order marks at the starts of lines.
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| problem(&error))
}

fn problem(error: &serde_json::Error) -> RowProblem {
    // The line is said elsewhere, and for JSON Lines the parser's own would mislead.
    match error.to_string().split(" at line ").next().unwrap_or_default() {
        "recursion limit exceeded" => RowProblem::TooDeep,
        cause => RowProblem::NotJson { cause: cause.into(), column: error.column() },
    }
}

fn document(path: &Path, text: impl BufRead, sink: Sink) -> Result<()> {
    let (meter, mut failure) = (Meter::default(), None);
    let mut parser = serde_json::Deserializer::from_reader(Metered { inner: text, meter: &meter, path });
    let outcome = Rows { meter: &meter, sink, failure: &mut failure }
        .deserialize(&mut parser)
        .and_then(|()| parser.end());
    match (failure, outcome) {
        (Some(error), _) => Err(error),
        (None, Err(error)) if error.is_io() => Err(unreadable(path)(error.into())),
        (None, outcome) => outcome.map_err(|error| Source::new(path, error.line()).error(problem(&error))),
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
