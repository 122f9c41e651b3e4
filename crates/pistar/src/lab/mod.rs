//! `pistar lab`: the real trainers on a language so small that π* is known exactly.

mod audit;
mod figure;
mod frontier;
mod journeys;
mod overoptimization;
mod routes;
mod text;
mod transformer;

use std::fs::{self, File};
use std::io::Read;
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand, ValueEnum};
use encoding_rs_io::DecodeReaderBytesBuilder;
use pistar_exact::{Budget, Distribution, Lab, Language, Lengths, Problem, Subject, TableSubject};
use pistar_kernels::Backend;
use serde_json::Value;

use self::figure::Panel;
use self::transformer::Transformer;
use crate::disk::cannot_write;
use crate::machine::{Engine, Machine, Task};
use crate::settings::flags::default;
use crate::terminal::{counted, note, print_line};

#[derive(Subcommand)]
pub enum Experiments {
    /// Train by every route to π*, and measure exactly how near each one gets
    Routes(routes::Routes),
    /// Show π* for several β, and the most reward that each amount of KL can buy
    Frontier(frontier::Frontier),
    /// Optimise a learnt reward ever harder, and watch the true reward peak and fall
    Overoptimization(overoptimization::Overoptimization),
    /// Test whether your own settings reach π*, and find the one to blame if not
    #[command(mut_arg("lengths", default("variable")))]
    Audit(audit::Audit),
}

impl Experiments {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Routes(routes) => start(routes.setup.clone(), routes),
            Self::Frontier(frontier) => start(frontier.setup.clone(), frontier),
            Self::Overoptimization(study) => start(study.setup.clone(), study),
            Self::Audit(audit) => start(audit.setup.clone(), audit.read()?),
        }
    }
}

/// What every experiment has.
#[derive(Args, Clone)]
#[command(next_help_heading = "Lab")]
// A whole language is one small prefix tree, which cutting would only repeat.
#[command(mut_arg("token_budget", |flag| default("65536")(flag).help("Tokens in a micro-batch")))]
struct Setup {
    /// A toy language's JSON file [default: the built-in one]
    #[arg(long, value_name = "FILE")]
    language: Option<PathBuf>,
    /// Whether the built-in language's responses all have one length, or may stop early with an end token
    #[arg(long, default_value = "fixed", conflicts_with = "language")]
    lengths: BuiltIn,
    /// A lookup table, or a two-layer transformer that is first fitted to the corpus
    #[arg(long, default_value = "table")]
    policy: PolicyKind,
    /// Chooses the built-in language and the runs' random numbers
    #[arg(long, default_value = "0", value_name = "N")]
    seed: u64,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Write the figure into this folder, as SVG [default: no figure]
    #[arg(long, visible_alias = "output-dir", value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    machine: Machine,
}

#[derive(Clone, Copy, ValueEnum)]
enum BuiltIn {
    Fixed,
    Variable,
}

#[derive(Clone, Copy, ValueEnum)]
enum PolicyKind {
    Table,
    Transformer,
}

/// For the experiments that train policies.
#[derive(Args, Clone, Copy)]
struct Effort {
    /// Steps in each run [default: 1000]
    #[arg(long, alias = "max-steps", value_name = "N")]
    steps: Option<NonZero<u32>>,
    /// Runs to take the median of [default: 3 for the table, 1 for the transformer]
    #[arg(long, value_name = "N")]
    seeds: Option<NonZero<u8>>,
}

impl Effort {
    fn applied_to(self, budget: Budget) -> Budget {
        Budget {
            steps: self.steps.map_or(budget.steps, |steps| steps.get().into()),
            seeds: self.seeds.map_or(budget.seeds, |seeds| seeds.get().into()),
            ..budget
        }
    }
}

/// Reads a β that lies in `range`.
fn beta_within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let beta = text.trim().parse().ok().filter(|beta| range.contains(beta));
        beta.ok_or_else(|| format!("give a β from {} to {}", range.start(), range.end()))
    }
}

trait Experiment: Send {
    /// Of the figure's file.
    const NAME: &str;

    fn run<S: Subject>(&self, lab: &Lab<S>) -> Result<Findings>;
}

struct Findings {
    text: String,
    json: Value,
    figure: [Panel; 2],
}

fn start<E: Experiment>(setup: Setup, experiment: E) -> Result<()> {
    let language = match (&setup.language, setup.lengths) {
        (Some(path), _) => read_language(path)?,
        (None, BuiltIn::Fixed) => Language::generate(Lengths::Fixed, setup.seed),
        (None, BuiltIn::Variable) => Language::generate(Lengths::Variable, setup.seed),
    };
    if let Some(folder) = &setup.output {
        fs::create_dir_all(folder).map_err(cannot_write(folder))?;
    }
    let shape = language.shape();
    let ending = if shape.has_end_token { "up to " } else { "" };
    note(
        "language",
        format_args!(
            "{}, each with {} responses of {ending}{}",
            counted(shape.prompts, "prompt"),
            shape.responses(),
            counted(shape.length, "token")
        ),
    );

    let machine = match setup.policy {
        PolicyKind::Table => setup.machine.preferring_cpu(),
        PolicyKind::Transformer => setup.machine.clone(),
    };
    let findings = machine.run(ExperimentTask { setup: &setup, language, experiment })?;
    if let Some(folder) = &setup.output {
        let path = folder.join(E::NAME).with_extension("svg");
        fs::write(&path, figure::svg(&findings.figure)?).map_err(cannot_write(&path))?;
        note("figure", path.display());
    }
    if setup.json { print_line(findings.json) } else { print_line(format_args!("\n{}", findings.text)) }
}

fn read_language(path: &Path) -> Result<Language> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| DecodeReaderBytesBuilder::new().build(file).read_to_string(&mut text))
        .map_err(|cause| anyhow!("can't read {}: {cause}\nhint: give --language a JSON file", path.display()))?;
    Language::from_json(&text).with_context(|| path.display().to_string())
}

struct ExperimentTask<'a, E> {
    setup: &'a Setup,
    language: Language,
    experiment: E,
}

impl<E: Experiment> Task for ExperimentTask<'_, E> {
    type Output = Findings;

    fn run<B: Backend>(self, engine: Engine<B>) -> Result<Findings> {
        match self.setup.policy {
            PolicyKind::Table => self.on(&TableSubject(self.language.reference()), Budget::TABLE),
            PolicyKind::Transformer => {
                self.on(&Transformer::fit(&engine, &self.language, self.setup.seed)?, transformer::BUDGET)
            }
        }
    }
}

impl<E: Experiment> ExperimentTask<'_, E> {
    fn on(&self, subject: &impl Subject, budget: Budget) -> Result<Findings> {
        let reference = Distribution::of(&subject.reference()?, self.language.shape())?;
        let problem = &Problem::new(reference, self.language.reward(), Problem::DEFAULT_BETA);
        self.experiment.run(&Lab {
            subject,
            problem,
            budget: Budget { first_seed: self.setup.seed, ..budget },
        })
    }
}
