//! Rows to what methods train on, within a length limit.

use std::num::NonZero;

use pistar_methods::{Comparison, Prompt, Ranking, Rated, Sequence, Token};
use rayon::prelude::*;

use crate::encode::{RowEncoder, nothing_to_learn};
use crate::marks::{self, Labels};
use crate::{DropReason, Error, Exchange, Notice, NoticedRows, Prepared, Report, Result, Row, Tokenizer};

/// How many rows are encoded between two reports of progress.
const BATCH_ROWS: usize = 512;

/// What to do with a pair or a ranking that has a response over the length limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LongResponses {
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
    max_prompt_length: usize,
    skips_bad_rows: bool,
    on_progress: &'a (dyn Fn(usize) + Sync),
}

enum Outcome<T> {
    Whole(T),
    Cut(T),
    Split(Vec<T>),
    /// A row that holds several items, of which some may have been cut.
    Several {
        items: Vec<T>,
        is_cut: bool,
    },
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
        Self {
            tokenizer,
            max_length,
            max_prompt_length: usize::MAX,
            skips_bad_rows: false,
            on_progress: &|_| {},
        }
    }

    /// Whether the plural methods count a row that they can't read, and go on.
    pub fn skipping_bad_rows(self, skips_bad_rows: bool) -> Self {
        Self { skips_bad_rows, ..self }
    }

    /// The plural methods then cut a longer prompt from its start.
    pub fn cutting_prompts_at(self, length: Option<NonZero<usize>>) -> Self {
        Self { max_prompt_length: length.map_or(usize::MAX, NonZero::get), ..self }
    }

    /// The plural methods then call `on_progress` from time to time, on the caller's thread, with the number of
    /// rows that they have finished.
    pub fn reporting_progress(self, on_progress: &'a (dyn Fn(usize) + Sync)) -> Self {
        Self { on_progress, ..self }
    }

    /// For supervised fine-tuning and pretraining text.
    pub fn sequences(&self, rows: &[Row]) -> Result<Prepared<Sequence>> {
        let labels = Labels::of(rows.iter().map(Row::columns));
        self.prepare(rows, |row, encoder| {
            let exchange = row.demonstration()?;
            // The label of a bare text is its class, as in a set of reviews.
            if !is_bare_text(&exchange) && labels.reject(row.columns()) {
                return Ok(Outcome::Dropped(DropReason::MarkedAgainstTraining));
            }
            if let Some(reason) = self.reason_to_drop(row, std::slice::from_ref(&exchange), encoder) {
                return Ok(Outcome::Dropped(reason));
            }
            let sequence = encoder.exchange(&exchange).map_err(|problem| row.source().error(problem))?;
            let excess = self.excess_of_prompt(sequence.prompt_length(), encoder);
            Ok(self.fit_sequence(sequence.without_first(excess), &exchange))
        })
    }

    /// For reward models and DPO.
    pub fn rankings(&self, rows: &[Row], long: LongResponses) -> Result<Prepared<Ranking>> {
        self.prepare(rows, |row, encoder| {
            let (exchanges, comparisons) = row.ranking()?;
            if let Some(reason) = self.reason_to_drop(row, &exchanges, encoder) {
                return Ok(Outcome::Dropped(reason));
            }
            let responses =
                encoder.alternatives(&exchanges).map_err(|problem| row.source().error(problem))?;
            let prompt_length = responses.iter().map(Sequence::prompt_length).min().unwrap_or(0);
            let excess = self.excess_of_prompt(prompt_length, encoder);
            let responses = responses.into_iter().map(|response| response.without_first(excess)).collect();
            Ok(self.fit_ranking(Ranking { responses, comparisons }, long))
        })
    }

    /// For KTO.
    pub fn rated(&self, rows: &[Row]) -> Result<Prepared<Rated>> {
        self.prepare(rows, |row, encoder| {
            let (exchanges, labels): (Vec<_>, Vec<_>) = row.rated()?.into_iter().unzip();
            if exchanges.is_empty() {
                return Ok(Outcome::Dropped(DropReason::Tie));
            }
            if let Some(reason) = self.reason_to_drop(row, &exchanges, encoder) {
                return Ok(Outcome::Dropped(reason));
            }
            let sequences = match &exchanges[..] {
                [only] => encoder.exchange(only).map(|sequence| vec![sequence]),
                sides => encoder.alternatives(sides),
            };
            let sequences = sequences.map_err(|problem| row.source().error(problem))?;
            if matches!(&sequences[..], [chosen, rejected] if chosen.tokens() == rejected.tokens()) {
                return Ok(Outcome::Dropped(DropReason::IdenticalSides));
            }
            let mut items = Vec::new();
            let mut is_cut = false;
            for (sequence, is_desirable) in sequences.into_iter().zip(labels) {
                let excess = self.excess_of_prompt(sequence.prompt_length(), encoder);
                is_cut |= sequence.tokens().len() - excess > self.max_length;
                let sequence = sequence.without_first(excess).truncated(self.max_length);
                if sequence.trained_count() == 0 {
                    return Ok(Outcome::Dropped(if is_cut {
                        DropReason::PromptTooLong
                    } else {
                        DropReason::EmptyResponse
                    }));
                }
                items.push(Rated { sequence, is_desirable });
            }
            Ok(Outcome::Several { items, is_cut })
        })
    }

    /// Prompts that leave room for a response of `room` tokens (at least one). A prompt's id is its row's
    /// index.
    pub fn prompts(&self, rows: &[Row], room: usize) -> Result<Prepared<Prompt>> {
        let Prepared { items, rows, report } = self.prepare(rows, |row, encoder| {
            let prompt = row.prompt()?;
            if prompt.is_blank() {
                return Ok(Outcome::Dropped(DropReason::EmptyPrompt));
            }
            let mut tokens = encoder.prompt(&prompt).map_err(|problem| row.source().error(problem))?;
            tokens.drain(..self.excess_of_prompt(tokens.len(), encoder));
            Ok(match tokens {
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

    /// The row's pair or ranking, whatever its length. Its responses may be equal.
    pub fn ranking(&self, row: &Row) -> Result<Ranking> {
        let (exchanges, comparisons) = row.ranking()?;
        let responses = self.encoder_for(row).alternatives(&exchanges);
        Ok(Ranking { responses: responses.map_err(|problem| row.source().error(problem))?, comparisons })
    }

    /// The row's prompt, whatever its length. It may be empty.
    pub fn prompt(&self, row: &Row) -> Result<Vec<Token>> {
        self.encoder_for(row).prompt(&row.prompt()?).map_err(|problem| row.source().error(problem))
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
        self.encoder_for(row).exchange(exchange).map_err(|problem| row.source().error(problem))
    }

    fn encoder_for(&self, row: &Row) -> RowEncoder<'a> {
        RowEncoder::new(self.tokenizer, row.extras())
    }

    /// Why the row's exchanges can't be trained on, as far as that shows before they are encoded.
    fn reason_to_drop(
        &self,
        row: &Row,
        exchanges: &[Exchange],
        encoder: &mut RowEncoder,
    ) -> Option<DropReason> {
        match marks::row_weight(row.columns()) {
            Some(0.0) => return Some(DropReason::MarkedAgainstTraining),
            Some(1.0) | None => {}
            Some(_) => {
                encoder.notices.insert(Notice::WeightIgnored);
            }
        }
        exchanges.iter().find_map(|exchange| nothing_to_learn(self.tokenizer, exchange))
    }

    /// How many of a prompt's first tokens must go.
    fn excess_of_prompt(&self, length: usize, encoder: &mut RowEncoder) -> usize {
        if length > self.max_prompt_length {
            encoder.notices.insert(Notice::PromptCut);
        }
        length.saturating_sub(self.max_prompt_length)
    }

    fn fit_sequence(&self, sequence: Sequence, exchange: &Exchange) -> Outcome<Sequence> {
        if sequence.trained_count() == 0 {
            Outcome::Dropped(DropReason::EmptyResponse)
        } else if sequence.tokens().len() <= self.max_length {
            Outcome::Whole(sequence)
        } else if is_bare_text(exchange) && self.max_length > 1 {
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

    fn fit_ranking(&self, mut ranking: Ranking, long: LongResponses) -> Outcome<Ranking> {
        if !keep_distinct_pairs(&mut ranking) {
            return Outcome::Dropped(DropReason::IdenticalSides);
        }
        if ranking.responses.iter().all(|response| response.tokens().len() <= self.max_length) {
            return Outcome::Whole(ranking);
        }
        if long == LongResponses::Drop {
            return Outcome::Dropped(DropReason::TooLong);
        }
        ranking.responses =
            ranking.responses.into_iter().map(|response| response.truncated(self.max_length)).collect();
        if ranking.responses.iter().any(|response| response.trained_count() == 0) {
            Outcome::Dropped(DropReason::PromptTooLong)
        } else if !keep_distinct_pairs(&mut ranking) {
            Outcome::Dropped(DropReason::IdenticalAfterCut)
        } else {
            Outcome::Cut(ranking)
        }
    }

    fn prepare<T: Send>(
        &self,
        rows: &[Row],
        outcome_of: impl Fn(&Row, &mut RowEncoder) -> Result<Outcome<T>> + Sync,
    ) -> Result<Prepared<T>> {
        let encode = |row: &Row| {
            let mut encoder = self.encoder_for(row);
            if row.ignores_system() {
                encoder.notices.insert(Notice::SystemColumnIgnored);
            }
            (outcome_of(row, &mut encoder), encoder.notices)
        };
        let mut prepared = Prepared { items: Vec::new(), rows: Vec::new(), report: Report::default() };
        for batch in rows.chunks(BATCH_ROWS) {
            // Collected first, so that the error is the first in order, whichever thread finds one first.
            let outcomes: Vec<_> = batch.par_iter().map(encode).collect();
            for (row, (outcome, notices)) in batch.iter().zip(outcomes) {
                match outcome {
                    Ok(outcome) => prepared.add(outcome, row, notices),
                    Err(error) if self.skips_bad_rows => prepared.report.malformed.add(&error),
                    Err(error) => return Err(error),
                }
                prepared.report.rows += 1;
            }
            (self.on_progress)(prepared.report.rows);
        }
        if prepared.items.is_empty() {
            let at = rows.first().map_or("the data".into(), |row| row.source().file.display().to_string());
            return Err(Error::NothingKept { at, report: Box::new(prepared.report) });
        }
        Ok(prepared)
    }
}

impl<T> Prepared<T> {
    /// Adds what became of the row that follows those counted so far.
    fn add(&mut self, outcome: Outcome<T>, row: &Row, notices: impl IntoIterator<Item = Notice>) {
        match outcome {
            Outcome::Whole(item) => self.items.push(item),
            Outcome::Cut(item) => {
                self.report.cut += 1;
                self.items.push(item);
            }
            Outcome::Split(pieces) => {
                self.report.split += 1;
                self.items.extend(pieces);
            }
            Outcome::Several { items, is_cut } => {
                self.report.cut += usize::from(is_cut);
                self.items.extend(items);
            }
            Outcome::Dropped(reason) => {
                *self.report.dropped.entry(reason).or_default() += 1;
                return;
            }
        }
        self.report.kept += 1;
        self.rows.resize(self.items.len(), self.report.rows);
        for notice in notices {
            self.report.add_notice(notice, NoticedRows { count: 1, first: row.source().clone() });
        }
    }
}

/// Removes the comparisons of a response with its copy, and returns whether any are left.
fn keep_distinct_pairs(Ranking { responses, comparisons }: &mut Ranking) -> bool {
    comparisons
        .retain(|pair: &Comparison| responses[pair.chosen].tokens() != responses[pair.rejected].tokens());
    !comparisons.is_empty()
}

fn is_bare_text(exchange: &Exchange) -> bool {
    matches!(exchange, Exchange::Text { prompt, .. } if prompt.is_empty())
}
