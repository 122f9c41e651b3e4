//! `pistar generate`

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail};
use clap::Args;
use pistar_data::{Content, Message, Row, Source};
use pistar_kernels::Backend;
use pistar_methods::{Episode, SampleRequest};
use pistar_model::memory::Output;
use pistar_model::{Limits, Role};
use serde_json::json;

use super::{Decoding, length_limit, note_losses};
use crate::input::{Model, Prompts, Reading, Rows, Scope, Use, Variant};
use crate::machine::{Engine, Machine, Task};
use crate::terminal::{Progress, print_line};

/// Samples are printed after this many batches' worth. Fewer would leave the batch half empty more often.
const BATCHES_AT_A_TIME: usize = 16;

#[derive(Args)]
pub struct Generate {
    /// A folder or a Hugging Face hub name
    #[arg(long, visible_alias = "model-name-or-path")]
    model: String,
    /// The prompts: a file, a folder, a pattern or a hub data set
    #[arg(long, visible_alias = "dataset-name", value_name = "DATA")]
    data: Option<PathBuf>,
    /// One prompt, in place of --data; for a model with a chat template, the user's turn
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Prompts of this many tokens or more are dropped [default: the model's context]
    #[arg(long, value_name = "N")]
    max_length: Option<NonZero<usize>>,
    /// Samples of each prompt
    #[arg(long, default_value = "1", value_name = "N")]
    num_generations: NonZero<u32>,
    /// Samples decoded at once; it doesn't change them
    #[arg(long, visible_alias = "per-device-train-batch-size", value_name = "N")]
    #[arg(default_value = Limits::default().decode_batch.to_string())]
    batch_size: NonZero<u32>,
    #[command(flatten)]
    decoding: Decoding,
    #[command(flatten)]
    variant: Variant,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    pub machine: Machine,
}

impl Generate {
    fn inputs(&self) -> Result<(Rows, Model)> {
        let open = || self.variant.open(&self.model, &Scope::default())?.for_language();
        match (&self.data, &self.prompt) {
            (Some(path), None) => {
                Ok((self.reading.find(Path::new(""), path, Use::Training)?.read()?, open()?))
            }
            (None, Some(text)) => {
                let model = open()?;
                let prompt = if model.tokenizer.has_chat_template() {
                    Content::Chat(vec![Message::user(text)])
                } else {
                    Content::Text(text.clone())
                };
                Ok((Rows::of_one(Row::from_prompt(prompt, Source::new("--prompt", 1))), model))
            }
            _ => {
                bail!("generate needs one source of prompts\nhint: give either --data FILE or --prompt TEXT")
            }
        }
    }
}

impl Task for Generate {
    type Output = ();

    fn run<B: Backend>(self, mut engine: Engine<B>) -> Result<()> {
        let generation = self.decoding.generation()?;
        let (rows, model) = self.inputs()?;
        let (all, report) =
            Prompts::read(rows, &model, length_limit(self.max_length, &model), generation.sampling)?;
        note_losses(&report);
        let prompts = &all.training;

        let each = self.num_generations.get() as usize;
        let total = prompts.len() * each;
        engine.loader.limits.decode_batch = total.min(self.batch_size.get() as usize);
        engine.fit(&model.footprint(Role::Frozen, Output::Samples, all.longest)?)?;
        let policy = engine.language_model(&model, Role::Frozen)?;

        let (mut progress, began, mut tokens) = (Progress::new("samples", total as u64), Instant::now(), 0);
        let at_a_time = engine.loader.limits.decode_batch * BATCHES_AT_A_TIME;
        for first in (0..total).step_by(at_a_time) {
            let samples = first..total.min(first + at_a_time);
            let request = |sample: usize| {
                let prompt = &prompts[sample / each];
                let key = self.decoding.key().at_index(prompt.id * each + sample % each);
                SampleRequest { prompt: &prompt.tokens, key }
            };
            let requests: Vec<_> = samples.clone().map(request).collect();
            let responses = policy.generate(&requests, generation, &mut |_, _| ())?;
            tokens += responses.iter().map(|response| response.tokens.len()).sum::<usize>();
            for (sample, response) in samples.clone().zip(responses) {
                let episode = Episode { prompt: prompts[sample / each].clone(), response };
                let line = json!({
                    "prompt": all.row(&episode).prompt()?,
                    "completion": all.completion(&episode),
                    "token_ids": episode.response.tokens,
                    "logprobs": episode.response.log_probs,
                    "ended": episode.response.ended,
                });
                progress.aside(|| print_line(line))?;
            }
            let speed = tokens as f64 / began.elapsed().as_secs_f64();
            progress
                .advance_to(samples.end as u64, format_args!("{tokens} tokens, {speed:.1} tokens a second"));
        }
        progress.finish();
        Ok(())
    }
}
