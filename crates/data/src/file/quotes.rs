//! Refuses the quotes that the CSV parser would forgive, at the price of losing them or of joining rows.

use std::io::{self, Read};
use std::path::Path;

use crate::{RowProblem, Source};

pub(super) struct StrictQuotes<'a, R> {
    inner: R,
    delimiter: u8,
    /// Whether the header has a space after its delimiters, as people type them.
    is_spaced: bool,
    path: &'a Path,
    state: State,
    line: usize,
    /// Where the last quoted cell began.
    opening_line: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    CellStart,
    AfterSpace,
    Unquoted,
    Quoted,
    /// Either the cell has ended, or this is the first of two quotes that stand for one.
    AfterQuote,
    Stray,
    SpaceBeforeQuote,
}

impl<'a, R> StrictQuotes<'a, R> {
    pub fn new(inner: R, delimiter: u8, is_spaced: bool, path: &'a Path, line: usize) -> Self {
        Self { inner, delimiter, is_spaced, path, state: State::CellStart, line, opening_line: line }
    }

    fn step(&mut self, byte: u8) {
        let ends_cell = byte == self.delimiter || byte == b'\n';
        self.state = match self.state {
            State::CellStart if byte == b'"' => {
                self.opening_line = self.line;
                State::Quoted
            }
            State::CellStart if byte == b' ' && self.is_spaced => State::AfterSpace,
            State::AfterSpace if byte == b'"' => {
                self.opening_line = self.line;
                State::SpaceBeforeQuote
            }
            State::Quoted if byte == b'"' => State::AfterQuote,
            State::Quoted => State::Quoted,
            State::AfterQuote if byte == b'"' => State::Quoted,
            _ if ends_cell => State::CellStart,
            State::AfterQuote => State::Stray,
            _ => State::Unquoted,
        };
        self.line += usize::from(byte == b'\n');
    }

    fn error(&self, problem: RowProblem) -> io::Error {
        io::Error::other(Source::new(self.path, self.opening_line).error(problem))
    }
}

impl<R: Read> Read for StrictQuotes<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match self.state {
            State::Stray => return Err(self.error(RowProblem::StrayQuote)),
            State::SpaceBeforeQuote => return Err(self.error(RowProblem::SpaceBeforeQuote)),
            _ => self.inner.read(buffer)?,
        };
        if length == 0 && self.state == State::Quoted {
            return Err(self.error(RowProblem::OpenQuote));
        }
        for (index, &byte) in buffer[..length].iter().enumerate() {
            self.step(byte);
            // The rows before it are handed on first, so that faults are found in order.
            if matches!(self.state, State::Stray | State::SpaceBeforeQuote) {
                return Ok(index + 1);
            }
        }
        Ok(length)
    }
}
