//! Makes JSON of what Python's `json.dumps` writes, which has `NaN` and `Infinity` among its numbers.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

/// pandas marks a missing value with NaN. JSON has no infinity, so that becomes text.
const REPLACEMENTS: [(&[u8], &[u8]); 3] =
    [(b"NaN", b"null"), (b"Infinity", b"\"Infinity\""), (b"-Infinity", b"\"-Infinity\"")];

pub(super) struct WithoutNan<R> {
    inner: R,
    state: State,
    /// Bytes that may be the start of something to replace.
    held: Vec<u8>,
    ready: VecDeque<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Outside,
    InString,
    AfterBackslash,
}

impl<R: BufRead> WithoutNan<R> {
    pub fn new(inner: R) -> Self {
        Self { inner, state: State::Outside, held: Vec::new(), ready: VecDeque::new() }
    }

    fn convert_more(&mut self) -> io::Result<bool> {
        let chunk = self.inner.fill_buf()?;
        for &byte in chunk {
            if self.state == State::Outside {
                self.held.push(byte);
                match REPLACEMENTS.iter().find(|(word, _)| word.starts_with(&self.held)) {
                    Some((word, replacement)) if word.len() == self.held.len() => {
                        self.held.clear();
                        self.ready.extend(*replacement);
                    }
                    Some(_) => {}
                    None => self.ready.extend(self.held.drain(..)),
                }
            } else {
                self.ready.push_back(byte);
            }
            self.state = match (self.state, byte) {
                (State::Outside, b'"') | (State::AfterBackslash, _) => State::InString,
                (State::InString, b'"') => State::Outside,
                (State::InString, b'\\') => State::AfterBackslash,
                (state, _) => state,
            };
        }
        let length = chunk.len();
        self.inner.consume(length);
        if length == 0 {
            self.ready.extend(self.held.drain(..));
        }
        Ok(length > 0)
    }
}

impl<R: BufRead> Read for WithoutNan<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.is_empty() && self.convert_more()? {}
        self.ready.read(buffer)
    }
}
