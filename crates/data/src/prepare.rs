//! Rows to what methods train on, within a length limit.

use pistar_methods::{Pair, Prompt, Sequence, Token};

use rayon::prelude::*;

use crate::encode;
use crate::{DropReason, Error, Exchange, Prepared, Report, Result, Row, Tokenizer};

/// What to do with a pair that has a side over the length limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LongPairs {
    /// For a reward model, which reads the last token.
    Drop,
    /// For DPO.
    Cut,
}

/// A tokenizer and a length limit. The plural methods fit rows to the limit, drop what can't be trained on,
/// and use all cores. The singular ones give one row as it is.
#[derive(Clone, Copy)]
pub struct Encoder<'a> {
    tokenizer: &'a Tokenizer,
    max_length: usize,
    skips_bad_rows: bool,
}

enum Outcome<T> {
    Whole(T),
    Cut(T),
    Split(Vec<T>),
    Dropped(DropReason),
}

impl Row {
    /// Transcripts and Alpaca's rows are chats for a model that has a template, and plain text for one that hasn't.
    pub fn adapt_to(&mut self, tokenizer: &Tokenizer) {
        if !tokenizer.has_chat_template() {
            self.keep_as_text();
        }
    }
}

impl<'a> Encoder<'a> {
    pub fn new(tokenizer: &'a Tokenizer, max_length: usize) -> Self {
        Self { tokenizer, max_length, skips_bad_rows: false }
    }

    /// Whether the plural methods count a row that they can't read, and go on.
    pub fn skipping_bad_rows(self, skips_bad_rows: bool) -> Self {
        Self { skips_bad_rows, ..self }
    }

    /// For supervised fine-tuning and pretraining text.
    pub fn sequences(&self, rows: &[Row]) -> Result<Prepared<Sequence>> {
        self.prepare(rows, |row| {
            let exchange = row.demonstration()?;
            if let Some(reason) = encode::nothing_to_learn(self.tokenizer, &exchange) {
                return Ok(Outcome::Dropped(reason));
            }
            Ok(self.fit_sequence(self.encode(row, &exchange)?, &exchange))
        })
    }

    /// For reward models and DPO.
    pub fn pairs(&self, rows: &[Row], long: LongPairs) -> Result<Prepared<Pair>> {
        self.prepare(rows, |row| {
            let (sides, _) = row.comparison()?;
            match sides.iter().find_map(|side| encode::nothing_to_learn(self.tokenizer, side)) {
                Some(reason) => Ok(Outcome::Dropped(reason)),
                None => Ok(self.fit_pair(self.pair(row)?, long)),
            }
        })
    }

    /// Prompts that leave room for a response of `room` tokens (at least one). A prompt's id is its row's
    /// index.
    pub fn prompts(&self, rows: &[Row], room: usize) -> Result<Prepared<Prompt>> {
        let Prepared { items, rows, report } = self.prepare(rows, |row| {
            if row.prompt()?.is_blank() {
                return Ok(Outcome::Dropped(DropReason::EmptyPrompt));
            }
            Ok(match self.prompt(row)? {
                tokens if tokens.is_empty() => Outcome::Dropped(DropReason::EmptyPrompt),
                tokens if tokens.len().saturating_add(room.max(1)) > self.max_length => {
                    Outcome::Dropped(DropReason::PromptTooLong)
                }
                tokens => Outcome::Whole(tokens),
            })
        })?;
        let items = items.into_iter().zip(&rows).map(|(tokens, &id)| Prompt { id, tokens }).collect();
        Ok(Prepared { items, rows, report })
    }

    /// The row's demonstration, whatever its length. It may have no trained token.
    pub fn sequence(&self, row: &Row) -> Result<Sequence> {
        self.encode(row, &row.demonstration()?)
    }

    /// The row's pair, whatever its length. Its sides may be equal.
    pub fn pair(&self, row: &Row) -> Result<Pair> {
        let (sides, preference) = row.comparison()?;
        let [chosen, rejected] =
            encode::pair(self.tokenizer, &sides, row.extras()).map_err(|p| row.source().error(p))?;
        Ok(Pair { chosen, rejected, preference })
    }

    /// The row's prompt, whatever its length. It may be empty.
    pub fn prompt(&self, row: &Row) -> Result<Vec<Token>> {
        encode::prompt(self.tokenizer, &row.prompt()?, row.extras())
            .map_err(|problem| row.source().error(problem))
    }

    /// What a decoder that scores reads of one of the row's exchanges: a side of a pair, end token included.
    pub fn scorer_tokens(&self, row: &Row, exchange: &Exchange) -> Result<Vec<Token>> {
        Ok(self.encode(row, exchange)?.tokens().to_vec())
    }

    /// One of the row's exchanges, with only what follows its prompt trained. In a whole chat, that is the last answer.
    pub fn response(&self, row: &Row, exchange: &Exchange) -> Result<Sequence> {
        self.encode(row, &Exchange::new(Some(&exchange.prompt()), &exchange.rest()))
    }

    /// What an encoder reads of it: all that is said, between the tokenizer's own first and last tokens.
    pub fn enclosed_tokens(&self, row: &Row, exchange: &Exchange) -> Result<Vec<Token>> {
        self.tokenizer
            .tokenize_enclosed(&exchange.plain_text())
            .map_err(|problem| row.source().error(problem))
    }

    fn encode(&self, row: &Row, exchange: &Exchange) -> Result<Sequence> {
        encode::exchange(self.tokenizer, exchange, row.extras())
            .map_err(|problem| row.source().error(problem))
    }

    fn fit_sequence(&self, sequence: Sequence, exchange: &Exchange) -> Outcome<Sequence> {
        let is_bare_text = matches!(exchange, Exchange::Text { prompt, .. } if prompt.is_empty());
        if sequence.trained_count() == 0 {
            Outcome::Dropped(DropReason::EmptyResponse)
        } else if sequence.tokens().len() <= self.max_length {
            Outcome::Whole(sequence)
        } else if is_bare_text && self.max_length > 1 {
            Outcome::Split(self.pieces(sequence.tokens()))
        } else {
            match sequence.truncated(self.max_length) {
                cut if cut.trained_count() == 0 => Outcome::Dropped(DropReason::PromptTooLong),
                cut => Outcome::Cut(cut),
            }
        }
    }

    /// A piece's first token can't be trained, so each starts on the last token of the piece before. Every
    /// token is then trained exactly once.
    fn pieces(&self, tokens: &[Token]) -> Vec<Sequence> {
        let piece = |start: usize| {
            Sequence::from_response(&[], &tokens[start..tokens.len().min(start + self.max_length)])
        };
        (0..tokens.len() - 1).step_by(self.max_length - 1).map(piece).collect()
    }

    fn fit_pair(&self, pair: Pair, long: LongPairs) -> Outcome<Pair> {
        if pair.chosen.tokens() == pair.rejected.tokens() {
            return Outcome::Dropped(DropReason::IdenticalSides);
        }
        if pair.sides().iter().all(|side| side.tokens().len() <= self.max_length) {
            return Outcome::Whole(pair);
        }
        if long == LongPairs::Drop {
            return Outcome::Dropped(DropReason::TooLong);
        }
        let [chosen, rejected] = [pair.chosen, pair.rejected].map(|side| side.truncated(self.max_length));
        if chosen.trained_count() == 0 || rejected.trained_count() == 0 {
            Outcome::Dropped(DropReason::PromptTooLong)
        } else if chosen.tokens() == rejected.tokens() {
            Outcome::Dropped(DropReason::IdenticalAfterCut)
        } else {
            Outcome::Cut(Pair { chosen, rejected, preference: pair.preference })
        }
    }

    fn prepare<T: Send>(
        &self,
        rows: &[Row],
        outcome: impl Fn(&Row) -> Result<Outcome<T>> + Send + Sync,
    ) -> Result<Prepared<T>> {
        let mut report = Report { rows: rows.len(), ..Report::default() };
        let (mut items, mut indices) = (Vec::new(), Vec::new());
        // Collected first, so that the error is the first in order, whichever thread finds one first.
        let outcomes: Vec<_> = rows
            .par_iter()
            .map(|row| (outcome(row), encode::spells_out_tools(self.tokenizer, row)))
            .collect();
        for (index, (outcome, spells_out_tools)) in outcomes.into_iter().enumerate() {
            match outcome {
                Ok(Outcome::Whole(item)) => items.push(item),
                Ok(Outcome::Cut(item)) => {
                    report.cut += 1;
                    items.push(item);
                }
                Ok(Outcome::Split(pieces)) => {
                    report.split += 1;
                    items.extend(pieces);
                }
                Ok(Outcome::Dropped(reason)) => *report.dropped.entry(reason).or_default() += 1,
                Err(error) if self.skips_bad_rows => report.malformed.add(&error),
                Err(error) => return Err(error),
            }
            if items.len() > indices.len() {
                report.kept += 1;
                report.tools_spelt_out += usize::from(spells_out_tools);
                indices.resize(items.len(), index);
            }
        }
        if items.is_empty() {
            let at = rows.first().map_or("the data".into(), |row| row.source().file.display().to_string());
            return Err(Error::NothingKept { at, report: Box::new(report) });
        }
        Ok(Prepared { items, rows: indices, report })
    }
}
