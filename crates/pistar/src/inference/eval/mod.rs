//! `pistar eval`

mod measures;
mod reward_model;
mod text;
mod verdict;

use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use pistar_kernels::Backend;
use pistar_methods::evaluation::Trial;
use pistar_methods::{LanguageModel, Reward, Sampling};
use pistar_model::Role;
use pistar_model::memory::Output;
use serde_json::{Value, json};

use self::measures::{Drawn, Measures};
use self::verdict::Verdict;
use super::{length_limit, note_losses};
use crate::input::{Model, Prompts, Reading, Rows, Scope, Use, Variant};
use crate::machine::{Engine, Machine, Task};
use crate::pages::report;
use crate::reward;
use crate::run::{CHECKPOINTS, Checkpoints, Log, Logs, Milestone, RECORD, Record};
use crate::settings::LARGEST_BATCH;
use crate::terminal::{Progress, note, print_line};

const RESPONSES_AT_A_TIME: usize = 256;
const USUAL_BETA: f64 = 0.05;
const USUAL_COMPLETION_LENGTH: usize = 512;

#[derive(Args)]
#[command(mut_arg("reward", |flag| flag.required(false)))]
#[command(mut_arg("dataset_train_split", |flag| flag.alias(None)), mut_arg("dataset_test_split", |flag| flag.alias("split")))]
pub struct Eval {
    /// The policy: a folder or a hub name. Without one, or with a reward model here, that is measured on pairs
    #[arg(long, visible_alias = "model-name-or-path")]
    model: Option<String>,
    /// The model that the policy started as
    #[arg(long)]
    reference: Option<String>,
    /// Held-out prompts, or pairs for a reward model: a file, a folder, a pattern or a hub data set
    #[arg(long, visible_alias = "dataset-name", value_name = "DATA")]
    data: PathBuf,
    /// A second reward, which the policy was not trained on
    #[arg(long)]
    judge: Option<String>,
    /// Measure each checkpoint of the run at --model, name the best, and add them to its report
    #[arg(long)]
    checkpoints: bool,
    /// The β of the objective and of π* [default: the run's own, else 0.05]
    #[arg(long, visible_alias = "kl-coef")]
    beta: Option<f64>,
    /// The most tokens in a response [default: the run's own, else 512]
    #[arg(long, value_name = "N")]
    max_completion_length: Option<NonZero<usize>>,
    /// Responses to each prompt; more make the gap to π* a tighter bound
    #[arg(long, default_value = "8", value_name = "N")]
    num_generations: usize,
    /// Use only so many prompts, the first [default: all]
    #[arg(long, value_name = "N")]
    max_prompts: Option<NonZero<usize>>,
    /// Prompts of this many tokens or more are dropped [default: the model's context]
    #[arg(long, value_name = "N")]
    max_length: Option<NonZero<usize>>,
    /// The same seed and settings give the same samples
    #[arg(long, default_value = "42", value_name = "N")]
    seed: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    rewards: reward::Flags,
    #[command(flatten)]
    variant: Variant,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    pub machine: Machine,
}

impl Task for Eval {
    type Output = ();

    fn run<B: Backend>(self, mut engine: Engine<B>) -> Result<()> {
        let rows = self.reading.find(Path::new(""), &self.data, Use::HeldOut)?.read()?;
        let (scope, has_reward) = (Scope::default(), !self.rewards.reward.is_empty());
        let (results, text) = match (&self.model, &self.reference) {
            (Some(model), Some(reference)) if has_reward => {
                self.policy(rows, model, reference, &mut engine)?
            }
            (None, None) if has_reward => {
                reward_model::measure(&self, rows, self.rewards.open(&scope)?, &mut engine)?
            }
            (Some(model), None) if !has_reward => {
                reward_model::measure(&self, rows, self.rewards.only(model).open(&scope)?, &mut engine)?
            }
            _ => anyhow::bail!(
                "eval compares a policy with its reference, or a reward model with labelled pairs\n\
                 hint: give --model, --reference and --reward with prompts, or --reward alone with pairs"
            ),
        };
        if self.json { print_line(results) } else { print_line(text) }
    }
}

/// What every policy is measured with.
struct Bench<'a> {
    trial: Trial<'a>,
    judge: Option<&'a dyn Reward>,
    prompts: &'a Prompts,
}

impl Eval {
    fn policy<B: Backend>(
        &self,
        rows: Rows,
        name: &str,
        reference: &str,
        engine: &mut Engine<B>,
    ) -> Result<(Value, String)> {
        let scope = Scope::default();
        let (run, names) = self.run_and_models(name)?;
        let models = names
            .iter()
            .map(|(_, name)| self.variant.open(name, &scope)?.for_language())
            .collect::<Result<Vec<_>>>()?;
        let (policy, reference) = (&models[0], Model::open(reference, &scope)?.for_language()?);
        ensure!(
            reference.tokenizer.agrees_with(&policy.tokenizer)
                && reference.vocabulary() == policy.vocabulary(),
            "{} and {} have different tokens, so there is no KL between them\nhint: give the model that the policy was trained from",
            policy.name,
            reference.name
        );
        let (beta, sampling) = self.objective(&run)?;
        let (mut prompts, report) =
            Prompts::read(rows, policy, length_limit(self.max_length, policy), sampling)?;
        note_losses(&report);
        prompts.training.truncate(self.max_prompts.map_or(usize::MAX, NonZero::get));

        let rewards = self.rewards.open(&scope)?;
        let judge = self.judge.as_ref().map(|name| self.rewards.only(name).open(&scope)).transpose()?;
        let mut footprint = policy.footprint(Role::Frozen, Output::Samples, prompts.longest)?;
        footprint.add(&reference.checkpoint, Role::Frozen, None, Output::Samples, prompts.longest)?;
        for source in [&rewards].into_iter().chain(&judge) {
            prompts.check_readable_by(source)?;
            source.reserve(&mut footprint, prompts.longest)?;
        }
        engine.fit(&footprint)?;

        let engine = &*engine;
        let reward = rewards.load(engine)?.for_responses_to(&prompts);
        let judge: Option<&dyn Reward> = match &judge {
            Some(judge) => Some(&judge.load(engine)?.for_responses_to(&prompts)),
            None => None,
        };
        // The policy's end tokens, so that both stop alike.
        let reference =
            engine.loader.language_model(&reference.checkpoint, Role::Frozen, policy.end_tokens())?;
        let trial = Trial {
            reference: &reference,
            reward: &reward,
            sampling,
            group: self.num_generations,
            seed: self.seed,
        };
        let bench = Bench { trial, judge, prompts: &prompts };

        let baseline = bench.draw("reference", &reference)?;
        let mut points = vec![(0, Measures::of(&baseline, &baseline, beta))];
        for (&(step, _), model) in names.iter().zip(&models) {
            let label = if names.len() == 1 { "policy".into() } else { format!("step {step}") };
            let drawn = bench.draw(&label, &engine.language_model(model, Role::Frozen)?)?;
            points.push((step, Measures::of(&drawn, &baseline, beta)));
        }
        self.results(&points, &run, beta, prompts.training.len())
    }

    fn results(
        &self,
        points: &[(u64, Measures)],
        run: &Path,
        beta: f64,
        prompts: usize,
    ) -> Result<(Value, String)> {
        let (reference, policy) = (&points[0].1, &points[points.len() - 1].1);
        let mut results = policy.json();
        results["reference"] = reference.json();
        (results["beta"], results["prompts"], results["num_generations"]) =
            (json!(beta), json!(prompts), json!(self.num_generations));
        let mut text = text::comparison(policy, reference, beta, prompts, self.num_generations);
        if self.wants_checkpoints() {
            let Verdict { best_step: best, outcome, text: verdict } = Verdict::on(points);
            let point = |(step, measures): &(u64, Measures)| {
                let mut point = measures.json();
                point["step"] = json!(step);
                point
            };
            let path = (best > 0).then(|| Checkpoints::of(run).path(Milestone::Step(best)));
            results["checkpoints"] = points.iter().map(point).collect();
            (results["best_step"], results["best_checkpoint"], results["verdict"]) =
                (json!(best), json!(path), json!(verdict));
            results["outcome"] = json!(outcome);
            text += &format!("\n\n{}\n\n{verdict}", text::checkpoints(points, best));
            text.extend(path.map(|path| format!("\nThe best checkpoint is {}", path.display())));
            match report::add_evaluation(run, &results) {
                Ok(page) => note("saved", page.display()),
                Err(error) => note("warning", format_args!("the run's report is not updated: {error:#}")),
            }
        }
        Ok((results, text))
    }

    fn wants_checkpoints(&self) -> bool {
        self.checkpoints
            || self.model.as_ref().is_some_and(|name| {
                Path::new(name).ends_with(CHECKPOINTS) && !Path::new(name).join(RECORD).exists()
            })
    }

    /// The folder that would hold the policy's run, and the models to measure, with their steps.
    fn run_and_models(&self, name: &str) -> Result<(PathBuf, Vec<(u64, String)>)> {
        let path = Path::new(name);
        let run = path
            .ancestors()
            .take(3)
            .find(|folder| folder.join(RECORD).exists())
            .filter(|run| *run == path || path.starts_with(run.join(CHECKPOINTS)))
            .unwrap_or(path);
        if !self.wants_checkpoints() {
            return Ok((run.into(), vec![(0, name.into())]));
        }
        let checkpoints = Checkpoints::of(run);
        let model = |milestone| {
            let Milestone::Step(step) = milestone else { return None };
            Some((step, checkpoints.path(milestone).to_str()?.to_owned()))
        };
        let models = Some(Vec::from_iter(checkpoints.list().into_iter().rev().filter_map(model)))
            .filter(|models| !models.is_empty());
        let none = || {
            format!(
                "{} holds no checkpoints\nhint: train with --save-steps, or leave out --checkpoints",
                run.display()
            )
        };
        Ok((run.into(), models.with_context(none)?))
    }

    /// A run that steers β is measured at the β that it reached.
    fn objective(&self, run: &Path) -> Result<(f64, Sampling)> {
        let record = Record::read(run)?;
        let steered = || {
            Logs(run.into()).read::<Value>(Log::Metrics).last()?["beta"].as_f64().filter(|&beta| beta > 0.0)
        };
        let beta = self
            .beta
            .or_else(steered)
            .or(record.as_ref().and_then(Record::beta).filter(|&beta| beta > 0.0))
            .unwrap_or(USUAL_BETA);
        ensure!(
            beta > 0.0 && beta.is_finite(),
            "--beta is {beta}, and π* is π_ref·exp(r/β)\nhint: give a β above 0"
        );
        ensure!(
            (2..=LARGEST_BATCH).contains(&self.num_generations),
            "--num-generations is {}, and the gap to π* compares responses to one prompt\nhint: give from 2 to {LARGEST_BATCH}",
            self.num_generations
        );
        let own = record.as_ref().and_then(Record::max_completion_length);
        let max_tokens =
            self.max_completion_length.map(NonZero::get).or(own).unwrap_or(USUAL_COMPLETION_LENGTH);
        Ok((beta, Sampling { temperature: 1.0, max_tokens }))
    }
}

impl Bench<'_> {
    /// A group for each prompt.
    fn draw(&self, label: &str, policy: &dyn LanguageModel) -> Result<Vec<Drawn>> {
        let (prompts, group) = (&self.prompts.training, self.trial.group);
        let (mut progress, mut groups) = (Progress::new(label, prompts.len() as u64), Vec::new());
        for part in prompts.chunks(RESPONSES_AT_A_TIME.div_ceil(group)) {
            let samples = self.trial.samples(policy, part)?;
            let episodes = Vec::from_iter(samples.iter().map(|sample| sample.episode.clone()));
            let verdicts = self.judge.map(|judge| judge.rewards(&episodes)).transpose()?;
            for (index, samples) in samples.chunks(group).enumerate() {
                groups.push(Drawn {
                    texts: samples.iter().map(|sample| self.prompts.completion(&sample.episode)).collect(),
                    judged: verdicts.as_ref().map(|verdicts| verdicts[index * group..][..group].to_vec()),
                    samples: samples.to_vec(),
                });
            }
            progress.advance_to(groups.len() as u64, "prompts");
        }
        progress.finish();
        Ok(groups)
    }
}
