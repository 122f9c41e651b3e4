//! What a format's reader hands on for each row.

use serde_json::Value;

use crate::shape::{CHAT_COLUMNS, TEXT_COLUMNS};
use crate::{Position, Result, RowProblem};

/// A row as its file's reader leaves it, for the other cores to finish.
pub(super) enum Record {
    JsonLine(Vec<u8>),
    TextLine(Vec<u8>),
    /// With its size in bytes.
    Parsed(Value, usize),
    Malformed(RowProblem),
}

/// Takes a file's records in order.
pub(super) type Sink<'a> = &'a mut dyn FnMut(Position, Record) -> Result<()>;

/// Whether a name in lower case is that of a column of text or chat that pistar reads.
pub(super) fn is_known_column(name: &str) -> bool {
    TEXT_COLUMNS.contains(&name) || CHAT_COLUMNS.contains(&name)
}

impl Record {
    pub fn bytes(&self) -> usize {
        match self {
            Self::JsonLine(bytes) | Self::TextLine(bytes) => bytes.len(),
            Self::Parsed(_, bytes) => *bytes,
            Self::Malformed(_) => 0,
        }
    }
}
