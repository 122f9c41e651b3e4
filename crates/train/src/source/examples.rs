//! Rows as tokens: what a method trains on.

use std::collections::HashSet;

use anyhow::Result;
use pistar_data::{Encoder, Prepared, Report, Row};
use pistar_methods::{Prompt, Ranking, Rated, Sequence, Token};

use super::model::ModelFiles;
use super::progress::RowProgress;
use super::rows::Rows;
use crate::events::Observers;

/// What a row becomes.
pub trait Example: Send + Sync + 'static {
    /// Whether its row is still needed once it has been tokenised.
    const NEEDS_ROW: bool = false;
    const HAS_RESPONSE: bool = true;

    fn token_lists(&self) -> impl Iterator<Item = &[Token]>;
}

/// How a method tokenises rows.
pub type Encode<T> = fn(Encoder, &[Row]) -> pistar_data::Result<Prepared<T>>;

pub struct Examples<T> {
    /// Of the data set.
    pub name: String,
    pub items: Vec<T>,
    /// Empty unless the items need them.
    pub rows: Vec<Row>,
    /// What was dropped or cut, here or in reading.
    pub report: Report,
}

impl<T: Example> Examples<T> {
    pub fn encode(
        mut rows: Rows,
        model: &ModelFiles,
        max_length: usize,
        encode: Encode<T>,
        observers: &Observers,
    ) -> Result<Self> {
        rows.adapt_to(&model.tokenizer);
        let encoder = Encoder::new(&model.tokenizer, max_length)
            .skipping_bad_rows(rows.skips_bad_rows)
            .cutting_prompts_at(rows.max_prompt_length);
        let progress = RowProgress::new(observers, rows.rows.len(), &rows.name);
        let prepared = encode(encoder.reporting_progress(&|done| progress.advance_to(done)), &rows.rows);
        progress.end();
        let prepared = prepared?;
        for (item, &row) in prepared.items.iter().zip(&prepared.rows) {
            item.token_lists().try_for_each(|tokens| model.check_tokens(tokens, &rows.rows[row]))?;
        }
        let report = rows.unread_and(prepared.report);
        let kept_rows = if T::NEEDS_ROW { rows.rows } else { Vec::new() };
        Ok(Self { name: rows.name, items: prepared.items, rows: kept_rows, report })
    }

    /// How many of these have the very tokens of one of `others`.
    pub fn count_among(&self, others: &Self) -> usize {
        let ours = || self.items.iter().map(|item| Vec::from_iter(item.token_lists()));
        let mut unseen: HashSet<_> = ours().collect();
        for other in &others.items {
            unseen.remove(&Vec::from_iter(other.token_lists()));
        }
        ours().filter(|tokens| !unseen.contains(tokens)).count()
    }

    /// In tokens.
    pub fn longest(&self) -> usize {
        self.items.iter().flat_map(T::token_lists).map(<[Token]>::len).max().unwrap_or(0)
    }
}

impl Example for Sequence {
    fn token_lists(&self) -> impl Iterator<Item = &[Token]> {
        std::iter::once(self.tokens())
    }
}

impl Example for Rated {
    fn token_lists(&self) -> impl Iterator<Item = &[Token]> {
        self.sequence.token_lists()
    }
}

impl Example for Ranking {
    fn token_lists(&self) -> impl Iterator<Item = &[Token]> {
        self.responses.iter().map(Sequence::tokens)
    }
}

impl Example for Prompt {
    const NEEDS_ROW: bool = true;
    const HAS_RESPONSE: bool = false;

    fn token_lists(&self) -> impl Iterator<Item = &[Token]> {
        std::iter::once(&self.tokens[..])
    }
}
