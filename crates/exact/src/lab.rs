//! Runs the real trainers on a toy language, and measures exactly where they go.

use pistar_methods::distill::{self, Distill};
use pistar_methods::dpo::{self, Dpo};
use pistar_methods::grpo::{self, Grpo};
use pistar_methods::ppo::{self, Ppo};
use pistar_methods::sft::Sft;
use pistar_methods::{
    Algorithm, Callbacks, LanguageModel, Plan, Result, RunState, Sequence, Solo, StepReport, rft, train,
};
use rayon::prelude::*;
use serde::Serialize;

use crate::distribution::median;
use crate::enumerated::Enumerated;
use crate::{Budget, Distribution, Position, Problem, Subject};

/// A run is measured at its start and about this many times after.
const MEASUREMENTS: u64 = 50;
/// The size of the stand-in for pretraining text, in pairs of samples of π_ref for each prompt.
const PRETRAINING_PAIRS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trainer {
    /// Ascent on J itself.
    Exact,
    /// DPO on every pair at once.
    DpoPopulation,
    Ppo(ppo::Settings),
    Grpo(grpo::Settings),
    Dpo {
        settings: dpo::Settings,
        pairs_per_prompt: usize,
    },
    /// Each prompt is given as many times as it takes to make `proposals_per_prompt`.
    Rft {
        settings: rft::Settings,
        proposals_per_prompt: usize,
    },
    Distill(distill::Settings),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    pub step: u64,
    #[serde(flatten)]
    pub position: Position,
}

/// Where a trainer ended, and how it got there.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub end: Position,
    /// For distillation, which can come no nearer than its teacher.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub teacher_kl_to_optimum: Option<f64>,
    pub curve: Vec<Point>,
}

/// One seed's run.
pub struct Run<P> {
    pub policy: P,
    pub outcome: Outcome,
}

pub struct Lab<'a, S> {
    pub subject: &'a S,
    /// Its reference is the subject's.
    pub problem: &'a Problem,
    pub budget: Budget,
}

impl<S: Subject> Lab<'_, S> {
    /// Each trainer's medians over the seeds. The runs are parallel, on the current thread pool. Whenever one
    /// ends, `progress` is called with the total number of runs.
    pub fn compare(&self, trainers: &[Trainer], progress: &(dyn Fn(usize) + Sync)) -> Result<Vec<Outcome>> {
        let seeds = |trainer: &Trainer| match trainer {
            Trainer::Exact | Trainer::DpoPopulation => 1,
            _ => self.budget.seeds as usize,
        };
        let runs = trainers.iter().map(seeds).sum();
        let over_seeds = |trainer| {
            let outcomes = (0..seeds(trainer)).into_par_iter().with_max_len(1).map(|seed| {
                let run = self.run(trainer, self.budget.first_seed.wrapping_add(seed as u64));
                progress(runs);
                run.map(|run| run.outcome)
            });
            Ok(Outcome::median(&outcomes.collect::<Result<Vec<_>>>()?))
        };
        trainers.par_iter().with_max_len(1).map(over_seeds).collect()
    }

    /// Trains a copy of π_ref.
    pub fn run(&self, trainer: &Trainer, seed: u64) -> Result<Run<S::Policy>> {
        let Self { subject, problem, budget } = *self;
        let mut trained = subject.reference()?;
        let policy = &mut trained;
        let reference = &subject.reference()?;
        let reward = &problem.reward;
        let environment = &problem.grammar();
        let prompts = &problem.grammar().all_prompts();
        let plan = |batch_size, rate| Budget::plan(budget.steps, batch_size, rate, seed);
        let rollout_size =
            |group: usize| (prompts.len() * budget.responses_per_prompt).next_multiple_of(group.max(1));
        let rate = budget.learning_rate;
        let mut teacher_kl_to_optimum = None;

        let curve = match *trainer {
            Trainer::Exact => self.train_and_measure(Enumerated::objective(policy, problem), plan(1, rate)),
            Trainer::DpoPopulation => {
                self.train_and_measure(Enumerated::all_pairs(policy, problem), plan(1, rate))
            }
            Trainer::Ppo(settings) => {
                let critic = &mut subject.critic(problem, settings.epochs)?;
                let pretraining_text =
                    &settings.pretraining.map_or(Vec::new(), |_| self.pretraining_text(seed));
                let method = Ppo {
                    policy,
                    reference: Some(reference),
                    reward,
                    environment,
                    critic,
                    prompts,
                    held_out: &[],
                    pretraining_text,
                    settings,
                };
                self.train_and_measure(
                    method,
                    plan(rollout_size(settings.responses_per_prompt), budget.ppo_learning_rate),
                )
            }
            Trainer::Grpo(settings) => {
                let method = Grpo {
                    policy,
                    reference: Some(reference),
                    reward,
                    environment,
                    prompts,
                    held_out: &[],
                    settings,
                };
                self.train_and_measure(method, plan(rollout_size(settings.group), rate))
            }
            Trainer::Dpo { settings, pairs_per_prompt } => {
                let rankings = &problem.reference.comparisons(reward, pairs_per_prompt, seed);
                self.train_and_measure(
                    Dpo { policy, reference, rankings, held_out: &[], settings },
                    plan(budget.rows, rate),
                )
            }
            Trainer::Rft { settings, proposals_per_prompt } => {
                let rounds = proposals_per_prompt.div_ceil(settings.proposals_per_prompt.max(1));
                let prompts = &vec![prompts.as_slice(); rounds].concat();
                let kept = rft::Collector { reference, reward, environment, prompts, settings, seed }
                    .collect()?
                    .kept;
                let sequences: Vec<Sequence> =
                    kept.into_iter().map(|sample| sample.trajectory.sequence()).collect();
                self.train_and_measure(
                    Sft { policy, sequences: &sequences, held_out: &[] },
                    plan(budget.rows, rate),
                )
            }
            Trainer::Distill(settings) => {
                let teacher = &subject.teacher(problem)?;
                teacher_kl_to_optimum =
                    Some(Distribution::of(teacher, problem.grammar())?.kl(&problem.optimum));
                let method = Distill { policy, teacher, environment, prompts, held_out: &[], settings };
                self.train_and_measure(method, plan(rollout_size(settings.responses_per_prompt), rate))
            }
        }?;
        Ok(Run { policy: trained, outcome: Outcome::from_curve(curve, teacher_kl_to_optimum) })
    }

    /// Trains to the end of the plan, and returns the measurements along the way.
    fn train_and_measure<M: Algorithm<Model = S::Policy>>(
        &self,
        mut method: M,
        plan: Plan,
    ) -> Result<Vec<Point>> {
        let start = Point { step: 0, position: self.problem.locate(&self.problem.reference) };
        let sequences = self.problem.grammar().all_sequences();
        let mut recorder = CurveRecorder {
            problem: self.problem,
            all_sequences: sequences.iter().collect(),
            steps: self.budget.steps,
            curve: vec![start],
        };
        train(&mut method, &plan, &mut RunState::default(), &Solo, &mut recorder)?;
        Ok(recorder.curve)
    }

    fn pretraining_text(&self, seed: u64) -> Vec<Sequence> {
        let pairs = self.problem.reference.comparisons(&self.problem.reward, PRETRAINING_PAIRS, seed);
        pairs.into_iter().flat_map(|pair| pair.responses).collect()
    }
}

/// Measures the policy exactly, at regular steps.
struct CurveRecorder<'a> {
    problem: &'a Problem,
    all_sequences: Vec<&'a Sequence>,
    steps: u64,
    curve: Vec<Point>,
}

impl<M: Algorithm<Model: LanguageModel>> Callbacks<M> for CurveRecorder<'_> {
    fn stepped(&mut self, method: &M, state: &RunState<M::State>, report: StepReport) -> Result<()> {
        let step = state.steps_done;
        if step.is_multiple_of(self.steps.div_ceil(MEASUREMENTS)) || step == self.steps {
            let policy =
                Distribution::of_sequences(method.model(), self.problem.grammar(), &self.all_sequences)?;
            // A run that adapts β is measured against π* for the β that it has reached.
            let position = match report.metrics.get("beta") {
                Some(&beta) if beta > 0.0 && beta != self.problem.beta => {
                    self.problem.at_beta(beta).locate(&policy)
                }
                _ => self.problem.locate(&policy),
            };
            self.curve.push(Point { step, position });
        }
        Ok(())
    }
}

impl Outcome {
    fn from_curve(curve: Vec<Point>, teacher_kl_to_optimum: Option<f64>) -> Self {
        Self { end: curve[curve.len() - 1].position, teacher_kl_to_optimum, curve }
    }

    /// The median of each quantity at each step.
    fn median(seeds: &[Self]) -> Self {
        let at = |(index, first): (usize, &Point)| {
            let of = |quantity: fn(Position) -> f64| {
                median(seeds.iter().map(|seed| quantity(seed.curve[index].position)).collect())
            };
            let position = Position {
                kl_to_optimum: of(|position| position.kl_to_optimum),
                kl_to_reference: of(|position| position.kl_to_reference),
                reward: of(|position| position.reward),
            };
            Point { step: first.step, position }
        };
        Self::from_curve(seeds[0].curve.iter().enumerate().map(at).collect(), seeds[0].teacher_kl_to_optimum)
    }
}
