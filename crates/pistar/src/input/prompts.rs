//! The prompts of a method that samples, and the way back from its tokens to text.

use std::sync::Arc;

use anyhow::{Context, Result};
use pistar_data::{Encoder, Row, Tokenizer};
use pistar_methods::{Episode, Prompt, Sampling};
use rayon::prelude::*;

use super::{Data, Model, Rows};

pub struct Prompts {
    pub training: Vec<Prompt>,
    pub held_out: Vec<Prompt>,
    /// The most tokens that a prompt and its response can have.
    pub longest: usize,
    /// Of both files, by a prompt's id.
    rows: Vec<Row>,
    tokenizer: Arc<Tokenizer>,
}

impl Prompts {
    pub(super) fn new(rows: Rows, data: Data<Prompt>, policy: &Model, sampling: Sampling) -> Self {
        let Data { training, mut held_out, longest } = data;
        held_out.iter_mut().for_each(|prompt| prompt.id += rows.training.len());
        Self {
            training,
            held_out,
            longest: longest.saturating_add(sampling.max_tokens).min(policy.context()),
            rows: rows.training.into_iter().chain(rows.held_out).collect(),
            tokenizer: policy.tokenizer.clone(),
        }
    }

    pub fn row(&self, episode: &Episode) -> &Row {
        &self.rows[episode.prompt.id]
    }

    pub fn completion(&self, episode: &Episode) -> String {
        self.tokenizer.decode_response(&episode.prompt.tokens, &episode.response.tokens)
    }

    /// A reward model has its own tokenizer and template, which may refuse a prompt that the policy's take.
    pub(super) fn check_readable_by(&self, scorer: &Model) -> Result<()> {
        let encoder = Encoder::new(&scorer.tokenizer, scorer.context());
        let check = |prompt: &Prompt| {
            let row = &self.rows[prompt.id];
            scorer.check_tokens(&encoder.scorer_tokens(row, "")?, row)
        };
        let failure = self.training.par_iter().chain(&self.held_out).find_map_first(|p| check(p).err());
        failure.map_or(Ok(()), Err).with_context(|| format!("the reward model {} can't read", scorer.name))
    }
}
