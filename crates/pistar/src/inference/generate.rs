//! `pistar generate`

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use pistar_methods::{Environment, Prompt, SampleRequest};
use pistar_model::memory::Output;
use pistar_model::{Limits, Role};
use pistar_train::config::{DatasetSettings, Interpreter, Machine, ModelVariant, ToolSettings};
use pistar_train::environment::PromptEnvironment;
use pistar_train::session::{ModelPlan, Priority, Session};
use pistar_train::settings;
use pistar_train::source::{EpisodeRecord, ModelFiles, Rows, Usage};
use serde_json::json;

use super::decoding::Decoding;
use super::inputs;
use crate::machine::{Task, Workspace};
use crate::terminal::{Progress, print_line};

/// Samples are printed after this many batches' worth. Fewer would leave the batch half empty more often.
const BATCHES_AT_A_TIME: usize = 16;

settings! {
    pub struct Generate {
        /// A folder or a Hugging Face hub name
        #[setting(alias("model_name_or_path"))]
        model: String,
        /// The prompts: a file, a folder, a pattern or a hub data set
        #[setting(alias("dataset_name"), placeholder("DATA"))]
        data: Option<PathBuf>,
        /// One prompt, in place of --data; for a model with a chat template, the user's turn
        #[setting(placeholder("TEXT"), prose())]
        prompt: Option<String>,
        /// Prompts of this many tokens or more are dropped
        #[setting(otherwise("the model's context"))]
        max_length: Option<NonZero<usize>>,
        /// Samples of each prompt
        num_generations: NonZero<u32> = 1,
        /// Samples decoded at once; it doesn't change them
        #[setting(alias("per_device_train_batch_size"))]
        batch_size: NonZero<u32> = Limits::default().decode_batch,
    }
    includes {
        decoding: Decoding,
        turns: ToolSettings,
        interpreter: Interpreter,
        variant: ModelVariant,
        reading: DatasetSettings,
        machine: Machine,
    }
}

impl Generate {
    fn inputs(&self, workspace: &Workspace) -> Result<(Rows, Arc<ModelFiles>)> {
        let open = || inputs::language_model(&self.model, &self.variant, workspace);
        match (&self.data, &self.prompt) {
            (Some(name), None) => {
                let rows = inputs::dataset(name, Usage::Training, &self.reading, workspace)?.read()?;
                Ok((rows, open()?))
            }
            (None, Some(text)) => {
                let model = open()?;
                Ok((Rows::of(vec![inputs::row_of_prompt(text, &self.reading, &model)]), model))
            }
            _ => {
                bail!("generate needs one source of prompts\nhint: give either --data FILE or --prompt TEXT")
            }
        }
    }
}

impl Task for Generate {
    type Output = ();
    const PRIORITY: Priority = Priority::Speed;

    fn machine(&self) -> Machine {
        self.machine
    }

    fn run(self, session: &Session, workspace: &Workspace) -> Result<()> {
        let generation = self.decoding.generation()?;
        let (rows, model) = self.inputs(workspace)?;
        let mut all = inputs::prompts(rows, &model, self.max_length, generation.sampling)?;
        let chat = inputs::environment(&self.turns, &self.interpreter, &model)?;
        if let Some(chat) = &chat {
            chat.adapt(&mut all, generation.sampling)?;
        }
        let environment = PromptEnvironment { environment: chat.as_ref(), prompts: &all };
        let prompts = all.training();

        let each = self.num_generations.get() as usize;
        let total = prompts.len() * each;
        let decode_batch = total.min(self.batch_size.get() as usize);
        let mut plan = ModelPlan::default();
        let policy = plan.causal(&model, Role::Frozen, Output::Samples, all.longest)?;
        let policy =
            session.loader(&plan, Limits { decode_batch, ..session.default_limits() })?.load(&policy)?;

        let mut progress = Progress::new("samples", total as u64);
        let began = Instant::now();
        let mut tokens = 0;
        let at_a_time = decode_batch * BATCHES_AT_A_TIME;
        for first in (0..total).step_by(at_a_time) {
            let samples = first..total.min(first + at_a_time);
            let chosen = Vec::from_iter(samples.clone().map(|sample| &prompts[sample / each]));
            let trajectories = environment.play(&chosen, &mut |prompts, episodes| {
                let key = |sample: usize, prompt: &Prompt| {
                    self.decoding.key().at_index(prompt.id * each + sample % each)
                };
                let numbered = samples.clone().zip(prompts);
                let requests = numbered.map(|(sample, prompt)| SampleRequest {
                    prompt: &prompt.tokens,
                    key: key(sample, prompt),
                });
                policy.generate(&Vec::from_iter(requests), generation, episodes, &mut |_, _| ())
            })?;
            for trajectory in trajectories {
                tokens += trajectory.policy_tokens().len();
                let (row, completion) = match EpisodeRecord::of(&trajectory)? {
                    Some(episode) => (&episode.row(all.row(&trajectory.prompt)), json!(episode.messages)),
                    None => (all.row(&trajectory.prompt), json!(all.completion(&trajectory))),
                };
                let mut line = row.with_extras(json!({
                    "prompt": row.prompt()?,
                    "completion": completion,
                    "token_ids": trajectory.policy_tokens(),
                    "logprobs": trajectory.log_probs(),
                    "ended": trajectory.ended(),
                }));
                row.add_columns_to(&mut line);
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
