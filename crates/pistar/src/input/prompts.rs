//! The prompts of a method that samples, and the way back from its tokens to text.

use std::sync::Arc;

use anyhow::Result;
use pistar_data::{Prepared, Report, Row, Tokenizer};
use pistar_methods::{Episode, Prompt, Sampling};
use rayon::prelude::*;

use super::{Data, Model, Rows, Splits, longest};
use crate::reward::{Attempt, PolicyView, Rewards};

pub struct Prompts {
    pub training: Vec<Prompt>,
    pub held_out: Vec<Prompt>,
    /// The most tokens that a prompt and its response can have.
    pub longest: usize,
    /// Of both splits, by a prompt's id.
    rows: Vec<Row>,
    pub tokenizer: Arc<Tokenizer>,
}

impl Prompts {
    pub(super) fn new(splits: Splits, data: Data<Prompt>, policy: &Model, sampling: Sampling) -> Self {
        let (Data { training, mut held_out, longest }, mut rows) = (data, splits.training.rows);
        held_out.iter_mut().for_each(|prompt| prompt.id += rows.len());
        rows.extend(splits.held_out.into_iter().flat_map(|split| split.rows));
        let longest = longest.saturating_add(sampling.max_tokens).min(policy.context());
        Self { training, held_out, longest, rows, tokenizer: policy.tokenizer.clone() }
    }

    /// For the commands that sample and don't train.
    pub fn read(mut rows: Rows, policy: &Model, limit: usize, sampling: Sampling) -> Result<(Self, Report)> {
        let Prepared { items, report, .. } =
            rows.encode(&policy.tokenizer, limit, |encoder, rows| encoder.prompts(rows, 1))?;
        items.iter().try_for_each(|prompt| policy.check_tokens(&prompt.tokens, &rows.rows[prompt.id]))?;
        let data = Data { longest: longest(&items), training: items, held_out: Vec::new() };
        Ok((Self::new(Splits { training: rows, held_out: None }, data, policy, sampling), report))
    }

    pub fn row(&self, episode: &Episode) -> &Row {
        &self.rows[episode.prompt.id]
    }

    pub fn completion(&self, episode: &Episode) -> String {
        self.tokenizer.decode_response(&episode.prompt.tokens, &episode.response.tokens)
    }

    pub fn attempt(&self, episode: &Episode) -> Result<Attempt<'_>> {
        let (row, completion) = (self.row(episode), self.completion(episode));
        let view = PolicyView {
            prompt: self.tokenizer.decode_all(&episode.prompt.tokens),
            response: episode.response.tokens.clone(),
        };
        Ok(Attempt { row, exchange: row.answered(&completion)?, completion, policy_view: Some(view) })
    }

    /// A row may lack its answer, and a reward model's own template may refuse a prompt that the policy's takes.
    pub fn check_readable_by(&self, rewards: &Rewards) -> Result<()> {
        let check = |prompt: &Prompt| {
            let row = &self.rows[prompt.id];
            rewards.check(row, &row.answered("")?)
        };
        self.training
            .par_iter()
            .chain(&self.held_out)
            .find_map_first(|prompt| check(prompt).err())
            .map_or(Ok(()), Err)
    }
}
