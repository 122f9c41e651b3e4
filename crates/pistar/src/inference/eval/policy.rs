//! A policy, or each checkpoint of its run, against its reference and π*.

use std::num::NonZero;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pistar_methods::distance::{DistanceEstimator, PairedSample, RewardBounds, ScoredResponse};
use pistar_methods::evaluation::Evaluator;
use pistar_methods::{LanguageModel, Reward, Sample, Sampling};
use pistar_model::Role;
use pistar_model::memory::Output;
use pistar_train::config::{LARGEST_BATCH, ModelVariant, Rollouts};
use pistar_train::environment::{ChatEnvironment, PromptEnvironment, ToolSources};
use pistar_train::folder::layout::{CHECKPOINTS, RECORD};
use pistar_train::folder::{Checkpoints, Log, Logs, Milestone};
use pistar_train::python::PythonWorkers;
use pistar_train::reward::{RewardSet, RewardSources, SuppliedRewards};
use pistar_train::session::{ModelPlan, Session};
use pistar_train::source::{Prompts, Rows};
use pistar_train::wording::counted;
use serde_json::{Value, json};

use super::distance::Distances;
use super::measures::{Group, Measures};
use super::pass_at_k::PassRates;
use super::settings::Eval;
use super::text;
use super::verdict::Verdict;
use crate::inference::inputs;
use crate::inference::own_run::OwnRun;
use crate::machine::Workspace;
use crate::pages::report;
use crate::terminal::{Progress, note};

const RESPONSES_AT_A_TIME: usize = 256;
const DEFAULT_BETA: f64 = 0.05;

/// What every policy is measured with.
struct Measurer<'a> {
    evaluator: Evaluator<'a>,
    judge: Option<&'a dyn Reward>,
    prompts: &'a Prompts,
    bounds: Option<RewardBounds>,
}

impl Eval {
    /// As JSON, and in words.
    pub(super) fn measure_policy(
        &self,
        rows: Rows,
        name: &str,
        reference: &str,
        run: &OwnRun,
        session: &Session,
        workspace: &Workspace,
    ) -> Result<(Value, String)> {
        let turns = run.turns(&self.turns)?;
        let bounds = self.reward_bounds(&turns)?;
        let names = self.models(name, &run.folder)?;
        let open = |(_, name): &(u64, String)| inputs::language_model(name, &self.variant, workspace);
        let models = names.iter().map(open).collect::<Result<Vec<_>>>()?;
        let policy = &models[0];
        // Otherwise the KL would count the rounding as something that was learnt.
        let load_in_4bit = self.variant.load_in_4bit || run.setting("load_in_4bit") == Some(true);
        let reference = inputs::language_model(
            reference,
            &ModelVariant { load_in_4bit, ..ModelVariant::default() },
            workspace,
        )?;
        policy.require_same_tokens(&reference)?;
        let (beta, sampling) = self.objective(run)?;
        let mut prompts = inputs::prompts(rows, policy, self.max_length, sampling)?;
        prompts.keep_first(self.max_prompts.map_or(usize::MAX, NonZero::get));
        let scope = &workspace.scope;
        let workers = &mut PythonWorkers::default();
        let chat = ChatEnvironment::open(&turns, ToolSources::beside(&self.rewards, workers, scope), policy)?;
        if let Some(chat) = &chat {
            chat.adapt(&mut prompts, sampling)?;
        }
        let prompts = &prompts;
        let longest = prompts.longest;

        let mut plan = ModelPlan::default();
        let mut declare_rewards = |settings, environment| {
            let sources = RewardSources { supplied: &SuppliedRewards::new(), workers, environment };
            let rewards = RewardSet::open(settings, sources, scope, &workspace.observers)?;
            rewards.check_prompts(prompts)?;
            rewards.declare(&mut plan, longest)
        };
        let reward = declare_rewards(&self.rewards, chat.as_ref())?;
        let judge = self.judge.as_ref().map(|name| self.rewards.only(name));
        let judge = judge.as_ref().map(|judge| declare_rewards(judge, None)).transpose()?;
        let reference =
            plan.causal_ending_at(policy.end_tokens(), &reference, Role::Frozen, Output::Samples, longest)?;
        // The checkpoints are alike, and loaded one at a time.
        let any_policy = plan.causal(policy, Role::Frozen, Output::Samples, longest)?;

        let loader = session.loader(&plan, session.default_limits())?;
        let reward = reward.load(&loader)?.for_responses_to(prompts);
        let judge =
            judge.map(|judge| judge.load(&loader)).transpose()?.map(|judge| judge.for_responses_to(prompts));
        let reference = loader.load(&reference)?;
        let measurer = Measurer {
            evaluator: Evaluator {
                reference: &reference,
                reward: &reward,
                environment: &PromptEnvironment { environment: chat.as_ref(), prompts },
                sampling,
                group: self.group(),
                seed: self.seed,
            },
            judge: judge.as_ref().map(|judge| judge as _),
            prompts,
            bounds,
        };

        let baseline = measurer.sample("reference", &reference)?;
        let mut points = vec![(0, Measures::of(&baseline, &baseline, beta))];
        let mut responses = vec![scored_responses(&baseline)];
        let mut distances = None;
        let mut pass_rates = None;
        for (&(step, _), model) in names.iter().zip(&models) {
            let label = if names.len() == 1 { "policy".into() } else { format!("step {step}") };
            let policy = loader.load_from(model, &any_policy)?;
            let groups = measurer.sample(&label, &policy)?;
            responses.push(scored_responses(&groups));
            // The last policy's samples help the reference's to estimate log Z.
            if let Some((bounds, beta)) = bounds.zip(beta).filter(|_| responses.len() > models.len()) {
                let samples = &measurer.paired(&policy, &groups, &baseline)?;
                let estimator =
                    DistanceEstimator { samples, group: self.num_generations, bounds, seed: self.seed };
                distances = Some(Distances::of(&estimator, &responses, beta));
            }
            points.push((step, Measures::of(&groups, &baseline, beta)));
            let both = [&groups[..], &baseline];
            pass_rates =
                PassRates::mark(bounds, both).map(|mark| both.map(|groups| PassRates::of(groups, mark)));
        }
        self.results(&points, distances.as_ref(), pass_rates, &run.folder, beta, prompts.training().len())
    }

    fn results(
        &self,
        points: &[(u64, Measures)],
        distances: Option<&Distances>,
        pass_rates: Option<[PassRates; 2]>,
        run: &Path,
        beta: Option<f64>,
        prompts: usize,
    ) -> Result<(Value, String)> {
        let (_, reference) = &points[0];
        let (_, policy) = &points[points.len() - 1];
        let point_json = |index: usize| {
            let (_, measures) = &points[index];
            let mut json = measures.json();
            if let Some(distances) = distances {
                distances.add_to_point(&mut json, index, measures);
            }
            json
        };
        let mut results = point_json(points.len() - 1);
        results["reference"] = point_json(0);
        results["beta"] = json!(beta);
        results["prompts"] = json!(prompts);
        results["num_generations"] = json!(self.group());
        results["temperature"] = json!(self.temperature);
        let mut pass_rows = Vec::new();
        if let Some([ours, theirs]) = pass_rates {
            ours.add_to(&mut results);
            theirs.add_to(&mut results["reference"]);
            pass_rows = ours.rows(&theirs);
        }
        let mut text = text::comparison(policy, reference, &self.title(prompts, beta), pass_rows);
        match distances {
            Some(distances) => {
                distances.add_to_results(&mut results, points);
                text += &format!("\n\n{}", distances.describe(points));
            }
            None if beta.is_some() => text += &text::without_bounds(policy),
            None => {}
        }
        if self.wants_checkpoints() {
            let Verdict { best_step: best, outcome, text: verdict } = Verdict::on(points);
            let point = |(index, (step, _)): (usize, &(u64, Measures))| {
                let mut point = point_json(index);
                point["step"] = json!(step);
                point
            };
            let path = (best > 0).then(|| Checkpoints::of(run).path(Milestone::Step(best)));
            results["checkpoints"] = points.iter().enumerate().map(point).collect();
            results["best_step"] = json!(best);
            results["best_checkpoint"] = json!(path);
            results["verdict"] = json!(verdict);
            results["outcome"] = json!(outcome);
            text += &format!("\n\n{}\n\n{verdict}", text::checkpoints(points, distances, best));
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

    /// The models to measure, with their steps.
    fn models(&self, name: &str, run: &Path) -> Result<Vec<(u64, String)>> {
        if !self.wants_checkpoints() {
            return Ok(vec![(0, name.into())]);
        }
        let checkpoints = Checkpoints::of(run);
        let model = |milestone| {
            let Milestone::Step(step) = milestone else { return None };
            Some((step, std::path::absolute(checkpoints.path(milestone)).ok()?.to_str()?.to_owned()))
        };
        let models = Some(Vec::from_iter(checkpoints.list().into_iter().rev().filter_map(model)))
            .filter(|models| !models.is_empty());
        let none = || {
            format!(
                "{} holds no checkpoints\nhint: train with --save-steps, or leave out --checkpoints",
                run.display()
            )
        };
        models.with_context(none)
    }

    /// A run that steers β is measured at the β that it reached. Greedy responses have no objective.
    fn objective(&self, run: &OwnRun) -> Result<(Option<f64>, Sampling)> {
        let given_length = self.max_completion_length.map(NonZero::get);
        let max_tokens =
            given_length.or(run.setting("max_completion_length")).unwrap_or(Rollouts::DEFAULT_LENGTH);
        let temperature = self.temperature;
        ensure!(temperature >= 0.0, "--temperature is {temperature}\nhint: give a number that is 0 or more");
        let sampling = Sampling { temperature, max_tokens };
        if temperature == 0.0 {
            ensure!(
                !self.wants_checkpoints(),
                "checkpoints are compared by their KL too, and greedy responses have none\n\
                 hint: leave out --temperature 0, or give one checkpoint as --model"
            );
            return Ok((None, sampling));
        }

        let steered = || {
            let last = Logs(run.folder.clone()).read::<Value>(Log::Metrics).last()?;
            last["beta"].as_f64().filter(|&beta| beta > 0.0)
        };
        let own = run.setting("beta").filter(|&beta| beta > 0.0);
        let beta = self.beta.or_else(steered).or(own).unwrap_or(DEFAULT_BETA);
        ensure!(beta > 0.0, "--beta is {beta}, and π* is π_ref·exp(r/β)\nhint: give a β above 0");
        ensure!(
            (2..=LARGEST_BATCH).contains(&self.num_generations),
            "--num-generations is {}, and the gap to π* compares responses to one prompt\nhint: give from 2 to {LARGEST_BATCH}",
            self.num_generations
        );
        Ok((Some(beta), sampling))
    }

    /// The number of responses to each prompt.
    fn group(&self) -> usize {
        if self.temperature == 0.0 { 1 } else { self.num_generations }
    }

    fn title(&self, prompts: usize, beta: Option<f64>) -> String {
        let prompts = counted(prompts, "prompt");
        let Some(beta) = beta else { return format!("{prompts}, with the greedy response to each") };
        let temperature = if self.temperature == 1.0 {
            String::new()
        } else {
            format!(" at temperature {}", self.temperature)
        };
        // A steered β has all its digits.
        let beta = format!("{beta:.3e}").parse().unwrap_or(beta);
        format!("{prompts}, {} responses to each{temperature}, β = {beta}", self.num_generations)
    }
}

fn scored_responses(groups: &[Group]) -> Vec<ScoredResponse> {
    groups.iter().flat_map(|group| &group.samples).map(ScoredResponse::from).collect()
}

impl Measurer<'_> {
    /// A group for each prompt.
    fn sample(&self, label: &str, policy: &dyn LanguageModel) -> Result<Vec<Group>> {
        let size = self.evaluator.group;
        let mut progress = Progress::new(label, self.prompts.training().len() as u64);
        let mut groups = Vec::new();
        for part in self.prompts.training().chunks(RESPONSES_AT_A_TIME.div_ceil(size)) {
            let samples = self.evaluator.samples(policy, part)?;
            samples.iter().try_for_each(|sample| self.check_bounds(sample))?;
            let trajectories = Vec::from_iter(samples.iter().map(|sample| sample.trajectory.clone()));
            let judged = self.judge.map(|judge| judge.rewards(&trajectories)).transpose()?;
            for (index, samples) in samples.chunks(size).enumerate() {
                groups.push(Group {
                    texts: samples.iter().map(|sample| self.prompts.completion(&sample.trajectory)).collect(),
                    judged: judged.as_ref().map(|judged| judged.totals[index * size..][..size].to_vec()),
                    samples: samples.to_vec(),
                });
            }
            progress.advance_to(groups.len() as u64, "prompts");
        }
        progress.finish();
        Ok(groups)
    }

    fn check_bounds(&self, sample: &Sample) -> Result<()> {
        let Some((bounds, reward)) = self.bounds.zip(sample.reward) else { return Ok(()) };
        ensure!(
            bounds.contains(reward),
            "{}: a response got a reward of {reward}, outside its bounds of {} and {}\n\
             hint: give a --reward-min and a --reward-max that hold for every response, or leave both out",
            self.prompts.row(&sample.trajectory.prompt).source(),
            bounds.min,
            bounds.max
        );
        Ok(())
    }

    /// Has the policy score the reference's responses too.
    fn paired(
        &self,
        policy: &dyn LanguageModel,
        ours: &[Group],
        theirs: &[Group],
    ) -> Result<Vec<PairedSample>> {
        let at_a_time = RESPONSES_AT_A_TIME.div_ceil(self.evaluator.group);
        let samples =
            |groups: &[Group]| Vec::from_iter(groups.iter().flat_map(|group| group.samples.clone()));
        let mut progress = Progress::new("weighting", ours.len() as u64);
        let mut paired = Vec::new();
        for (ours, theirs) in ours.chunks(at_a_time).zip(theirs.chunks(at_a_time)) {
            paired.extend(self.evaluator.paired(policy, &samples(ours), &samples(theirs))?);
            progress.advance_to((paired.len() / self.evaluator.group) as u64, "prompts");
        }
        progress.finish();
        Ok(paired)
    }
}
