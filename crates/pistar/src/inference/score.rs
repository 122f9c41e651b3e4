//! `pistar score`

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use pistar_data::{Encoder, Row};
use pistar_methods::{LanguageModel, Sequence};
use pistar_model::Role;
use pistar_model::memory::Output;
use pistar_train::config::{DatasetSettings, Machine, ModelVariant, RewardSettings};
use pistar_train::reward::{Completion, Extra, LoggedMetrics, RewardSet, TrainerState};
use pistar_train::session::{ModelPlan, Session};
use pistar_train::settings;
use pistar_train::source::{ModelFiles, Rows, Usage};
use serde_json::{Value, json};

use super::inputs::{self, length_limit, note_losses};
use super::scoring::{check_and_load, warn_of_long};
use crate::machine::{Task, Workspace};
use crate::terminal::{Progress, note, print_line};

const ROWS_AT_A_TIME: usize = 64;

settings! {
    pub struct Score {
        /// Give this language model's log-probabilities; with --reward, the policy whose tokens `length` counts
        #[setting(alias("model_name_or_path"))]
        model: Option<String>,
        /// Demonstrations, or for --reward also pairs: a file, a folder, a pattern or a hub data set
        #[setting(alias("dataset_name"), placeholder("DATA"))]
        data: PathBuf,
        /// A longer row has no log-probabilities, and a reward model reads its end
        #[setting(otherwise("the model's context"))]
        max_length: Option<NonZero<usize>>,
    }
    includes {
        rewards: RewardSettings,
        variant: ModelVariant,
        reading: DatasetSettings,
        machine: Machine,
    }
    adjusts {
        reward.optional(),
    }
}

impl Task for Score {
    type Output = ();

    fn machine(&self) -> Machine {
        self.machine
    }

    fn run(self, session: &Session, workspace: &Workspace) -> Result<()> {
        let rows = inputs::dataset(&self.data, Usage::Training, &self.reading, workspace)?.read()?;
        let rewards = inputs::rewards(&self.rewards, workspace)?;
        let policy = self
            .model
            .as_ref()
            .map(|name| self.variant.open(name, &workspace.scope, &workspace.observers))
            .transpose()?;
        let has_rewards = !rewards.terms.is_empty();
        let are_all_models = rewards.models().count() + rewards.judges().count() == rewards.terms.len();
        match policy {
            Some(policy) if !has_rewards => self.log_probs(rows, &Arc::new(policy), session),
            None if rewards.needs_policy() => {
                bail!("this reward reads a response as a policy's tokens\nhint: give the policy as --model")
            }
            _ if are_all_models && policy.is_some() == has_rewards => {
                bail!("score needs one thing to score with\nhint: give either --model or --reward")
            }
            _ => self.rewards(rows, rewards, policy.as_ref(), session),
        }
    }
}

impl Score {
    fn log_probs(&self, mut rows: Rows, model: &Arc<ModelFiles>, session: &Session) -> Result<()> {
        model.require_language_model()?;
        let limit = length_limit(self.max_length, model);
        let encoder = Encoder::new(&model.tokenizer, limit);
        rows.adapt_to(&model.tokenizer);
        let (sequences, report) = rows.retain_valid(|row| {
            let sequence = encoder.sequence(row)?;
            model.check_tokens(sequence.tokens(), row)?;
            Ok(sequence)
        })?;
        note_losses(&report);
        let fits = |sequence: &&Sequence| sequence.tokens().len() <= limit;
        let longest = sequences.iter().filter(fits).map(|sequence| sequence.tokens().len()).max();
        let mut plan = ModelPlan::default();
        let policy = plan.causal(model, Role::Frozen, Output::LogProbs, longest.unwrap_or(0))?;
        let policy = session.loader(&plan, session.default_limits())?.load(&policy)?;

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

    fn rewards(
        &self,
        mut rows: Rows,
        rewards: RewardSet,
        policy: Option<&ModelFiles>,
        session: &Session,
    ) -> Result<()> {
        let loaded = check_and_load(&mut rows, rewards, policy, self.max_length, session)?;
        let tokenizer = policy.map(|policy| &*policy.tokenizer);
        let mut logged = LoggedMetrics::default();
        print_in_parts(&rows.rows, |part| {
            let by_row = part.iter().map(|row| Completion::written(row, tokenizer));
            let completions = Vec::from_iter(by_row.collect::<Result<Vec<_>>>()?.into_iter().flatten());
            let scores = loaded.score(&completions, &TrainerState::default())?;
            let mut scored = scores.known().into_iter().zip(scores.extras);
            logged.merge(scores.metrics);
            part.iter().map(|row| reward_line(row, &mut scored)).collect()
        })?;
        for (name, mean) in logged.means() {
            note("logged", format_args!("{name}: {mean}"));
        }
        Ok(())
    }
}

/// Takes the row's responses from `scored`.
fn reward_line(row: &Row, scored: &mut impl Iterator<Item = (Option<f64>, Extra)>) -> Result<Value> {
    if row.compares() && !row.is_pair() {
        let (rewards, extras): (Vec<_>, Vec<_>) = scored.take(row.exchanges()?.len()).unzip();
        let has_extras = extras.iter().any(|extra| !extra.is_empty());
        return Ok(if has_extras {
            json!({"rewards": rewards, "extras": extras})
        } else {
            json!({"rewards": rewards})
        });
    }
    let fields: &[_] = match row.is_pair() {
        true => &[("chosen", "chosen_extra"), ("rejected", "rejected_extra")],
        false => &[("reward", "extra")],
    };
    let mut line = json!({});
    for (&(reward_field, extra_field), (reward, extra)) in fields.iter().zip(scored) {
        line[reward_field] = reward.into();
        if !extra.is_empty() {
            line[extra_field] = extra.into();
        }
    }
    Ok(line)
}

fn print_in_parts<T>(rows: &[T], mut lines: impl FnMut(&[T]) -> Result<Vec<Value>>) -> Result<()> {
    let mut progress = Progress::new("rows", rows.len() as u64);
    let mut done = 0;
    for part in rows.chunks(ROWS_AT_A_TIME) {
        let lines = lines(part)?;
        progress.aside(|| lines.iter().try_for_each(print_line))?;
        done += part.len() as u64;
        progress.advance_to(done, "");
    }
    progress.finish();
    Ok(())
}
