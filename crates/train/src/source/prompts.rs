//! The prompts of a method that samples, and the way back from its tokens to rows and text.

use std::sync::Arc;

use anyhow::Result;
use pistar_data::{Encoder, Prepared, Report, Row, Tokenizer};
use pistar_methods::{Prompt, Sample, Sampling, Trajectory};
use serde_json::{Value, json};

use super::episode::EpisodeRecord;
use super::examples::Examples;
use super::model::ModelFiles;
use super::rows::Rows;
use crate::events::Observers;
use crate::folder::{LoggedSample, RewardDetails};

#[derive(Clone)]
pub struct Prompts {
    training: Arc<Examples<Prompt>>,
    /// How many of those are used.
    count: usize,
    held_out: Option<Arc<Examples<Prompt>>>,
    /// Their ids come after those of the training rows.
    held_out_prompts: Vec<Prompt>,
    /// The most tokens that a prompt and its response can have.
    pub longest: usize,
    pub tokenizer: Arc<Tokenizer>,
}

impl Prompts {
    pub(crate) fn new(
        training: Arc<Examples<Prompt>>,
        held_out: Option<Arc<Examples<Prompt>>>,
        policy: &ModelFiles,
        sampling: Sampling,
    ) -> Self {
        let renumbered = |prompt: &Prompt| Prompt { id: training.rows.len() + prompt.id, ..prompt.clone() };
        let held_out_prompts = held_out.iter().flat_map(|examples| &examples.items).map(renumbered).collect();
        let longest_prompt =
            training.longest().max(held_out.as_ref().map_or(0, |examples| examples.longest()));
        let longest = longest_prompt.saturating_add(sampling.max_tokens).min(policy.context());
        Self {
            count: training.items.len(),
            training,
            held_out,
            held_out_prompts,
            longest,
            tokenizer: policy.tokenizer.clone(),
        }
    }

    /// For sampling outside training, where there is one split. Its prompts are `training`.
    pub fn of_rows(
        rows: Rows,
        policy: &ModelFiles,
        max_length: usize,
        sampling: Sampling,
        observers: &Observers,
    ) -> Result<Self> {
        let examples = Examples::encode(rows, policy, max_length, Self::encode, observers)?;
        Ok(Self::new(Arc::new(examples), None, policy, sampling))
    }

    /// Keeps the prompts that leave room for at least one token.
    pub(crate) fn encode(encoder: Encoder, rows: &[Row]) -> pistar_data::Result<Prepared<Prompt>> {
        encoder.prompts(rows, 1)
    }

    pub fn keep_first(&mut self, count: usize) {
        self.count = self.count.min(count);
    }

    pub fn training(&self) -> &[Prompt] {
        &self.training.items[..self.count]
    }

    pub fn held_out(&self) -> &[Prompt] {
        &self.held_out_prompts
    }

    /// Of the training split.
    pub fn report(&self) -> &Report {
        &self.training.report
    }

    pub fn row(&self, prompt: &Prompt) -> &Row {
        match (prompt.id.checked_sub(self.training.rows.len()), &self.held_out) {
            (Some(index), Some(held_out)) => &held_out.rows[index],
            _ => &self.training.rows[prompt.id],
        }
    }

    /// The text of all that follows the prompt, with any replies as the template wrote them.
    pub fn completion(&self, trajectory: &Trajectory) -> String {
        self.tokenizer.decode_response(&trajectory.prompt.tokens, &trajectory.tokens())
    }

    /// A `prompt` + `completion` row that SFT reads.
    pub fn as_demonstration(&self, trajectory: &Trajectory) -> Result<Value> {
        let row = self.row(&trajectory.prompt);
        Ok(match EpisodeRecord::of(trajectory)? {
            Some(episode) => episode
                .row(row)
                .with_extras(json!({"prompt": episode.prompt, "completion": episode.messages})),
            None => row.with_completion(&self.completion(trajectory))?,
        })
    }

    /// As lines of samples.jsonl.
    pub(crate) fn logged(
        &self,
        samples: &[Sample],
        step: u64,
        held_out: bool,
        mut details: impl FnMut(&Sample) -> RewardDetails,
    ) -> Result<Vec<LoggedSample>> {
        let logged = |sample: &Sample| {
            let (prompt, messages) = match EpisodeRecord::of(&sample.trajectory)? {
                Some(episode) => (json!(episode.prompt), Some(json!(episode.messages))),
                None => (json!(self.row(&sample.trajectory.prompt).prompt()?), None),
            };
            Ok(LoggedSample {
                step,
                held_out,
                prompt,
                messages,
                completion: self.completion(&sample.trajectory),
                reward: sample.reward,
                kl: Some(sample.kl),
                ended: sample.trajectory.ended(),
                details: details(sample),
            })
        };
        samples.iter().map(logged).collect()
    }
}
