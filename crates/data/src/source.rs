//! Where a row came from.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub file: Arc<Path>,
    pub position: Position,
}

/// Counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Line(usize),
    /// In a list, which may all be on one line.
    Item {
        line: usize,
        number: usize,
    },
    /// In memory, or in a file that has no lines.
    Row(usize),
}

impl Source {
    pub fn new(file: impl AsRef<Path>, line: usize) -> Self {
        Self { file: file.as_ref().into(), position: Position::Line(line) }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.display();
        match self.position {
            Position::Line(line) => write!(f, "{file}, line {line}"),
            Position::Item { line, number } => write!(f, "{file}, line {line} (row {number})"),
            Position::Row(number) => write!(f, "{file}, row {number}"),
        }
    }
}
