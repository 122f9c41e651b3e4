//! What all of the lab's experiments have in common: their flags, and the form of what they find.

use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use pistar_exact::{Budget, Lab, Subject};
use pistar_train::config::Machine;
use pistar_train::settings;
use serde_json::Value;

use super::figure::Panel;
use crate::flags::Group;

/// What every experiment has.
#[derive(Args, Clone)]
#[command(next_help_heading = "Lab")]
pub struct Setup {
    /// A toy language's JSON file [default: the built-in one]
    #[arg(long, value_name = "FILE")]
    pub language: Option<PathBuf>,
    /// Whether the built-in language's responses all have one length, or may stop early with an end token
    #[arg(long, default_value = "fixed", conflicts_with = "language")]
    pub lengths: BuiltIn,
    /// Give the built-in language two turns, with a tool's symbol between them
    #[arg(long, conflicts_with_all = ["language", "lengths"])]
    pub tool: bool,
    /// Reward only one response to each prompt, which π_ref gives about once in a thousand samples
    #[arg(long)]
    pub rare_reward: bool,
    /// A lookup table, or a two-layer transformer that is first fitted to the corpus
    #[arg(long, default_value = "table")]
    pub policy: PolicyKind,
    /// Chooses the built-in language and the runs' random numbers
    #[arg(long, default_value = "0", value_name = "N")]
    pub seed: u64,
    /// Print JSON instead of a table
    #[arg(long)]
    pub json: bool,
    /// Write the figure into this folder, as SVG [default: no figure]
    #[arg(long, visible_alias = "output-dir", value_name = "DIR")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub machine: Group<LabMachine>,
}

settings! {
    pub struct LabMachine {}
    includes {
        settings: Machine,
    }
    adjusts {
        // A whole language is one small prefix tree, which cutting would only repeat.
        token_budget.default(65536),
        token_budget.otherwise("65536"),
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum BuiltIn {
    Fixed,
    Variable,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum PolicyKind {
    Table,
    Transformer,
}

/// For the experiments that train policies.
#[derive(Args, Clone, Copy)]
pub struct Effort {
    /// Steps in each run [default: 1000]
    #[arg(long, alias = "max-steps", value_name = "N")]
    steps: Option<NonZero<u32>>,
    /// Runs to take the median of [default: 3 for the table, 1 for the transformer]
    #[arg(long, value_name = "N")]
    seeds: Option<NonZero<u8>>,
}

impl Effort {
    pub fn applied_to(self, budget: Budget) -> Budget {
        Budget {
            steps: self.steps.map_or(budget.steps, |steps| steps.get().into()),
            seeds: self.seeds.map_or(budget.seeds, |seeds| seeds.get().into()),
            ..budget
        }
    }
}

/// Reads a β that lies in `range`.
pub fn beta_within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let beta = text.trim().parse().ok().filter(|beta| range.contains(beta));
        beta.ok_or_else(|| format!("give a β from {} to {}", range.start(), range.end()))
    }
}

pub trait Experiment: Send {
    /// Of the figure's file.
    const NAME: &str;

    fn run<S: Subject>(&self, lab: &Lab<S>) -> Result<Findings>;
}

pub struct Findings {
    pub text: String,
    pub json: Value,
    pub figure: [Panel; 2],
}
