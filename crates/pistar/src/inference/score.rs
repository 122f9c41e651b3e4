//! `pistar score`

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use pistar_data::{Encoder, Row, Tokenizer, read_rows};
use pistar_kernels::Backend;
use pistar_methods::{LanguageModel, Sequence};
use pistar_model::Role;
use pistar_model::memory::Output;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::length_limit;
use crate::input::{Model, Scope};
use crate::machine::{Engine, Machine, Task};
use crate::reward::{Judge, Source};
use crate::terminal::{Progress, note, print_line};

const ROWS_AT_A_TIME: usize = 64;

#[derive(Args)]
pub struct Score {
    /// Give this language model's log-probabilities: a folder or a Hugging Face hub name
    #[arg(long, visible_alias = "model-name-or-path")]
    model: Option<String>,
    /// Give this reward's raw values: a reward model, or with --model also `length` or `regex:PATTERN`
    #[arg(long)]
    reward: Vec<String>,
    /// Demonstrations, or for --reward also pairs: JSON Lines, or a .txt file
    #[arg(long, visible_alias = "dataset-name", value_name = "FILE")]
    data: PathBuf,
    /// A longer row has no log-probabilities, and a reward model reads its end [default: the context]
    #[arg(long, value_name = "N")]
    max_length: Option<NonZero<usize>>,
    #[command(flatten)]
    pub machine: Machine,
}

impl Task for Score {
    type Output = ();

    fn run<B: Backend>(self, mut engine: Engine<B>) -> Result<()> {
        let (rows, scope) = (read_rows(&self.data)?, Scope::default());
        let source = (!self.reward.is_empty()).then(|| Source::open(&self.reward, &scope)).transpose()?;
        match (&self.model, source) {
            (Some(name), None) => {
                self.log_probs(&rows, &Model::open(name, &scope)?.for_language()?, &mut engine)
            }
            (None, Some(Source::Model(model))) => self.model_rewards(&rows, &model, &mut engine),
            (Some(name), Some(Source::Length)) => {
                rule_rewards(&rows, &Model::open(name, &scope)?, |_, side| side.trained_count() as f64)
            }
            (Some(name), Some(Source::Regex(pattern))) => {
                let matches =
                    |tokenizer: &Tokenizer, side: &Sequence| pattern.is_match(&response(tokenizer, side));
                rule_rewards(&rows, &Model::open(name, &scope)?, |tokenizer, side| {
                    matches(tokenizer, side).into()
                })
            }
            (None, Some(_)) => {
                bail!("this reward reads a response as a policy's tokens\nhint: give the policy as --model")
            }
            _ => bail!("score needs one thing to score with\nhint: give either --model or --reward"),
        }
    }
}

impl Score {
    fn log_probs<B: Backend>(&self, rows: &[Row], model: &Model, engine: &mut Engine<B>) -> Result<()> {
        let limit = length_limit(self.max_length, model);
        let encoder = Encoder::new(&model.tokenizer, limit);
        let sequences = map_rows(rows, |row| {
            let sequence = encoder.sequence(row)?;
            model.check_tokens(sequence.tokens(), row)?;
            Ok(sequence)
        })?;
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

    fn model_rewards<B: Backend>(&self, rows: &[Row], model: &Model, engine: &mut Engine<B>) -> Result<()> {
        let limit = length_limit(self.max_length, model);
        let encoder = Encoder::new(&model.tokenizer, limit);
        let texts = map_rows(rows, |row| {
            let sides = sides(encoder, row)?;
            sides.iter().try_for_each(|side| model.check_tokens(side.tokens(), row))?;
            Ok(sides)
        })?;
        let longest = |sides: &Vec<Sequence>| crate::input::longest(sides);
        engine.fit(&model.footprint(
            Role::Frozen,
            Output::Scores,
            texts.iter().map(longest).max().unwrap_or(0).min(limit),
        )?)?;
        let judge = Judge::load(model, engine)?;

        print_in_parts(&texts, |part| {
            let tails = part.iter().flatten().map(|side| encoder.tail(side.tokens()));
            let mut scores =
                judge.scores(&Vec::from_iter(tails.filter(|tail| !tail.is_empty())))?.into_iter();
            let mut score = |side: &Sequence| if side.tokens().is_empty() { None } else { scores.next() };
            Ok(part.iter().map(|sides| reward_line(&Vec::from_iter(sides.iter().map(&mut score)))).collect())
        })?;
        let long = texts.iter().filter(|sides| longest(sides) > limit).count();
        warn_of_long(long, limit, "so the reward model read only their ends");
        Ok(())
    }
}

/// A pair's two sequences, or a demonstration's one.
fn sides(encoder: Encoder, row: &Row) -> Result<Vec<Sequence>> {
    if !row.is_pair() {
        return Ok(vec![encoder.sequence(row)?]);
    }
    let pair = encoder.pair(row)?;
    Ok(vec![pair.chosen, pair.rejected])
}

fn reward_line(rewards: &[impl serde::Serialize]) -> Value {
    match rewards {
        [chosen, rejected] => json!({"chosen": chosen, "rejected": rejected}),
        _ => json!({"reward": rewards.first()}),
    }
}

/// For the rewards that need no weights.
fn rule_rewards(
    rows: &[Row],
    policy: &Model,
    rule: impl Fn(&Tokenizer, &Sequence) -> f64 + Sync,
) -> Result<()> {
    let tokenizer = &policy.tokenizer;
    let encoder = Encoder::new(tokenizer, policy.context());
    let rewards =
        |row: &Row| Ok(Vec::from_iter(sides(encoder, row)?.iter().map(|side| rule(tokenizer, side))));
    map_rows(rows, rewards)?.iter().try_for_each(|rewards| print_line(reward_line(rewards)))
}

/// The text of the trained tokens.
fn response(tokenizer: &Tokenizer, sequence: &Sequence) -> String {
    let tokens = sequence.tokens();
    let trained = Vec::from_iter(sequence.trained_positions().map(|position| tokens[position]));
    // With no prompt, the first token is the response's too, though nothing predicts it.
    match sequence.trained_positions().next() {
        Some(start @ 2..) => tokenizer.decode_response(&tokens[..start], &trained),
        _ => tokenizer.decode(tokens),
    }
}

/// On all cores. The error is the first row's, whichever thread finds one first.
fn map_rows<T: Send>(rows: &[Row], map: impl Fn(&Row) -> Result<T> + Send + Sync) -> Result<Vec<T>> {
    rows.par_iter().map(map).collect::<Vec<_>>().into_iter().collect()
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
