//! `pistar score`

use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use pistar_data::{Encoder, Row, Tokenizer};
use pistar_kernels::Backend;
use pistar_methods::{LanguageModel, Sequence};
use pistar_model::Role;
use pistar_model::memory::{Footprint, Output};
use serde_json::{Value, json};

use super::{length_limit, note_losses};
use crate::input::{Model, Reading, Rows, Scope, Use, Variant};
use crate::machine::{Engine, Machine, Task};
use crate::reward::{self, Attempt, PolicyView, Rewards};
use crate::terminal::{Progress, note, print_line};

const ROWS_AT_A_TIME: usize = 64;

#[derive(Args)]
#[command(mut_arg("reward", |flag| flag.required(false)))]
pub struct Score {
    /// Give this language model's log-probabilities; with --reward, the policy whose tokens `length` counts
    #[arg(long, visible_alias = "model-name-or-path")]
    model: Option<String>,
    /// Demonstrations, or for --reward also pairs: a file, a folder, a pattern or a hub data set
    #[arg(long, visible_alias = "dataset-name", value_name = "DATA")]
    data: PathBuf,
    /// A longer row has no log-probabilities, and a reward model reads its end [default: the context]
    #[arg(long, value_name = "N")]
    max_length: Option<NonZero<usize>>,
    #[command(flatten)]
    rewards: reward::Flags,
    #[command(flatten)]
    variant: Variant,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    pub machine: Machine,
}

impl Task for Score {
    type Output = ();

    fn run<B: Backend>(self, mut engine: Engine<B>) -> Result<()> {
        let (rows, scope) =
            (self.reading.find(Path::new(""), &self.data, Use::Training)?.read()?, Scope::default());
        let rewards = self.rewards.open(&scope)?;
        let policy = self.model.as_ref().map(|name| self.variant.open(name, &scope)).transpose()?;
        let only_models = rewards.models().count() == rewards.0.len();
        match policy {
            Some(policy) if rewards.0.is_empty() => {
                self.log_probs(rows, &policy.for_language()?, &mut engine)
            }
            None if rewards.0.iter().any(|part| part.source.needs_policy()) => {
                bail!("this reward reads a response as a policy's tokens\nhint: give the policy as --model")
            }
            _ if only_models && policy.is_some() != rewards.0.is_empty() => {
                bail!("score needs one thing to score with\nhint: give either --model or --reward")
            }
            _ => self.rewards(rows, rewards, policy.as_ref(), &mut engine),
        }
    }
}

impl Score {
    fn log_probs<B: Backend>(&self, mut rows: Rows, model: &Model, engine: &mut Engine<B>) -> Result<()> {
        let limit = length_limit(self.max_length, model);
        let encoder = Encoder::new(&model.tokenizer, limit);
        rows.adapt_to(&model.tokenizer);
        let (sequences, report) = rows.retain_sound(|row| {
            let sequence = encoder.sequence(row)?;
            model.check_tokens(sequence.tokens(), row)?;
            Ok(sequence)
        })?;
        note_losses(&report);
        let fits = |sequence: &&Sequence| sequence.tokens().len() <= limit;
        let longest = sequences.iter().filter(fits).map(|sequence| sequence.tokens().len()).max();
        engine.fit(&model.footprint(Role::Frozen, Output::LogProbs, longest.unwrap_or(0))?)?;
        let policy = engine.language_model(model, Role::Frozen)?;

        print_in_parts(&sequences, |part| {
            let scorable = part.iter().filter(fits).filter(|sequence| sequence.trained_count() > 0);
            let scored = policy.log_probs(&Vec::from_iter(scorable), 1.0)?;
            ensure!(
                scored.iter().flatten().all(|log_prob| log_prob.is_finite()),
                pistar_model::Error::NotFinite
            );
            let mut scored = scored.into_iter();
            let line = |sequence: &Sequence| {
                let log_probs = match sequence.trained_count() {
                    _ if !fits(&sequence) => None,
                    0 => Some(Vec::new()),
                    _ => scored.next(),
                };
                json!({
                    "token_ids": sequence.tokens(),
                    "trained": sequence.trained_mask(),
                    "logprobs": log_probs,
                    "logprob": log_probs.as_ref().map(|each| each.iter().fold(0.0, |sum, term| sum + term)),
                })
            };
            Ok(part.iter().map(line).collect())
        })?;
        let long = sequences.len() - sequences.iter().filter(fits).count();
        warn_of_long(long, limit, "so their log-probabilities are null");
        Ok(())
    }

    fn rewards<B: Backend>(
        &self,
        mut rows: Rows,
        mut rewards: Rewards,
        policy: Option<&Model>,
        engine: &mut Engine<B>,
    ) -> Result<()> {
        check_and_fit(&mut rows, &mut rewards, policy, self.max_length, engine)?;
        let loaded = rewards.load(engine)?;

        print_in_parts(&rows.rows, |part| {
            let by_row = part.iter().map(|row| attempts(row, policy)).collect::<Result<Vec<_>>>()?;
            let mut totals = loaded.pay(&Vec::from_iter(by_row.into_iter().flatten()))?.totals.into_iter();
            let line = |row: &Row| match row.is_pair() {
                true => json!({"chosen": totals.next(), "rejected": totals.next()}),
                false => json!({"reward": totals.next()}),
            };
            Ok(part.iter().map(line).collect())
        })?;
        Ok(())
    }
}

/// Keeps the rows that the rewards can score, and makes room for the reward models.
pub(super) fn check_and_fit<B: Backend>(
    rows: &mut Rows,
    rewards: &mut Rewards,
    policy: Option<&Model>,
    max_length: Option<NonZero<usize>>,
    engine: &mut Engine<B>,
) -> Result<()> {
    rewards.models_mut().for_each(|judge| judge.limit = length_limit(max_length, &judge.model));
    if let Some(reader) = policy.or(rewards.models().next().map(|judge| &judge.model)) {
        rows.adapt_to(&reader.tokenizer);
    }
    // For each row, the most tokens that each reward model would read of it.
    let (lengths, report) = rows.retain_sound(|row| {
        let mut longest = vec![0; rewards.models().count()];
        for attempt in attempts(row, policy)? {
            rewards.check(row, &attempt.exchange)?;
            for (most, judge) in longest.iter_mut().zip(rewards.models()) {
                *most = judge.tokens(row, &attempt.exchange)?.len().max(*most);
            }
        }
        Ok(longest)
    })?;
    note_losses(&report);
    let mut footprint = Footprint::default();
    rewards.reserve(&mut footprint, lengths.iter().flatten().copied().max().unwrap_or(0))?;
    engine.fit(&footprint)?;
    for (index, judge) in rewards.models().enumerate() {
        let long = lengths.iter().filter(|row| row[index] > judge.limit).count();
        warn_of_long(long, judge.limit, "so the reward model reads only their ends");
    }
    Ok(())
}

/// A pair's two, or a demonstration's one.
pub(super) fn attempts<'a>(row: &'a Row, policy: Option<&Model>) -> Result<Vec<Attempt<'a>>> {
    let plain = |exchange: pistar_data::Exchange| Attempt {
        row,
        completion: exchange.response(),
        exchange,
        policy_view: None,
    };
    let mut attempts: Vec<Attempt> = row.exchanges()?.into_iter().map(plain).collect();
    let Some(Model { tokenizer, .. }) = policy else { return Ok(attempts) };
    for (attempt, side) in attempts.iter_mut().zip(sides(Encoder::new(tokenizer, usize::MAX), row)?) {
        let (tokens, start) = (side.tokens(), side.trained_positions().next().unwrap_or(0));
        let response = side.trained_positions().map(|position| tokens[position]).collect();
        attempt.completion = response_text(tokenizer, &side);
        attempt.policy_view = Some(PolicyView { prompt: tokenizer.decode_all(&tokens[..start]), response });
    }
    Ok(attempts)
}

/// A pair's two sequences, or a demonstration's one.
fn sides(encoder: Encoder, row: &Row) -> Result<Vec<Sequence>> {
    if !row.is_pair() {
        return Ok(vec![encoder.sequence(row)?]);
    }
    let pair = encoder.pair(row)?;
    Ok(vec![pair.chosen, pair.rejected])
}

/// The text of the trained tokens.
fn response_text(tokenizer: &Tokenizer, sequence: &Sequence) -> String {
    let tokens = sequence.tokens();
    let trained = Vec::from_iter(sequence.trained_positions().map(|position| tokens[position]));
    // With no prompt, the first token is the response's too, though nothing predicts it.
    match sequence.trained_positions().next() {
        Some(start @ 2..) => tokenizer.decode_response(&tokens[..start], &trained),
        _ => tokenizer.decode(tokens),
    }
}

fn print_in_parts<T>(rows: &[T], lines: impl Fn(&[T]) -> Result<Vec<Value>>) -> Result<()> {
    let (mut progress, mut done) = (Progress::new("rows", rows.len() as u64), 0);
    for part in rows.chunks(ROWS_AT_A_TIME) {
        let lines = lines(part)?;
        progress.aside(|| lines.iter().try_for_each(print_line))?;
        done += part.len() as u64;
        progress.advance_to(done, "");
    }
    progress.finish();
    Ok(())
}

fn warn_of_long(rows: usize, limit: usize, consequence: &str) {
    if rows > 0 {
        note("warning", format_args!("{rows} of the rows have more than {limit} tokens, {consequence}"));
    }
}
