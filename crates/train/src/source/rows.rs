//! A data set that has been read.

use std::num::NonZero;

use anyhow::Result;
use pistar_data::{BadRows, Report, Row, Tokenizer};
use rayon::prelude::*;

pub struct Rows {
    pub name: String,
    pub rows: Vec<Row>,
    /// In tokens. A longer prompt will lose its start.
    pub max_prompt_length: Option<NonZero<usize>>,
    /// Of the rows that were skipped because they couldn't be read.
    pub(super) unread: Report,
    pub(super) skips_bad_rows: bool,
}

impl Rows {
    pub(super) fn new(name: String, rows: Vec<Row>, skipped: BadRows, skips_bad_rows: bool) -> Self {
        Self { name, rows, max_prompt_length: None, unread: Report::of_unread(skipped), skips_bad_rows }
    }

    /// One after another. There is at least one part, and all were read with the same settings.
    pub(super) fn joined(parts: Vec<Self>) -> Self {
        let join = |mut all: Self, part: Self| {
            all.name = format!("{} + {}", all.name, part.name);
            all.rows.extend(part.rows);
            all.unread.add(part.unread);
            all
        };
        parts.into_iter().reduce(join).expect("there is a part")
    }

    /// Other rows, to be encoded as these are.
    pub(super) fn with_rows(&self, name: String, rows: Vec<Row>) -> Self {
        Self { name, rows, unread: Report::default(), ..*self }
    }

    /// They are named after the first.
    pub fn of(rows: Vec<Row>) -> Self {
        let name = rows.first().map(|row| row.source().to_string()).unwrap_or_default();
        Self::new(name, rows, BadRows::default(), false)
    }

    /// What became of all the rows, given what became of those that could be read.
    pub fn unread_and(&self, encoded: Report) -> Report {
        let mut report = self.unread.clone();
        report.add(encoded);
        report
    }

    pub fn adapt_to(&mut self, tokenizer: &Tokenizer) {
        for row in &mut self.rows {
            row.adapt_to(tokenizer);
        }
    }

    /// Keeps the rows that `check` passes, and skips or refuses the rest. Gives what `check` made of those that are
    /// kept, and a report that also counts the rows that couldn't be read.
    pub fn retain_valid<T: Send>(
        &mut self,
        check: impl Fn(&Row) -> Result<T> + Sync,
    ) -> Result<(Vec<T>, Report)> {
        let mut results = Vec::new();
        let mut report = self.unread.clone();
        let outcomes: Vec<Result<T>> = self.rows.par_iter().map(&check).collect();
        for (row, outcome) in std::mem::take(&mut self.rows).into_iter().zip(outcomes) {
            report.rows += 1;
            match outcome {
                Ok(result) => {
                    results.push(result);
                    self.rows.push(row);
                }
                Err(error) if self.skips_bad_rows => report.malformed.add(format_args!("{error:#}")),
                Err(error) => return Err(error),
            }
        }
        Ok((results, Report { kept: self.rows.len(), ..report }))
    }
}
