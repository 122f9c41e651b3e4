//! The list of commands.

use std::ffi::OsString;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use clap_complete::Shell;

use crate::doctor::Doctor;
use crate::inference::{Chat, Eval, Generate, Pairs, Score};
use crate::init::Init;
use crate::inspect::Inspect;
use crate::lab::Experiments;
use crate::label::Label;
use crate::merge::Merge;
use crate::pages::report::WriteReport;
use crate::recipe::RunRecipe;
use crate::settings::flags;
use crate::stage::Training;
use crate::terminal::print;

/// RLHF for language models in one binary.
#[derive(Parser)]
#[command(name = "pistar", version, after_help = "Start with: pistar init && pistar run sentiment.yaml")]
pub enum Command {
    /// Write out an example recipe with its data
    Init(Init),
    /// Run a recipe's stages in order, going on from where it was interrupted
    Run(RunRecipe),
    #[command(flatten)]
    Train(Box<Training>),
    /// Show rows as a model will see them, and what is dropped
    Inspect(Inspect),
    /// Sample completions of prompts, as one JSON line each
    Generate(Generate),
    /// Talk to a model
    Chat(Chat),
    /// Give each row's log-probabilities or reward, as one JSON line each
    Score(Score),
    /// Sample two responses to each prompt, to be ranked
    Pairs(Pairs),
    /// Rank pairs in a browser
    Label(Label),
    /// Compare a policy with its reference and with π*, or a reward model with labelled pairs
    Eval(Eval),
    /// Write one page about a run or a recipe, or compare several
    Report(WriteReport),
    /// Add a LoRA adapter into its base model's weights
    Merge(Merge),
    /// Measure the trainers exactly, on a language small enough to enumerate
    #[command(subcommand)]
    Lab(Experiments),
    /// List the devices and libraries, and check every operation on each device
    Doctor(Doctor),
    /// Print a shell's completion script
    Completions {
        /// Which shell
        shell: Shell,
    },
}

impl Command {
    /// Prints help or a usage error and exits, where the arguments call for that.
    pub fn from_arguments(arguments: impl Iterator<Item = OsString>) -> Result<Self> {
        Ok(Self::from_arg_matches(&flags::parse(Self::command(), arguments)?)?)
    }

    pub fn run(self) -> Result<()> {
        match self {
            Self::Run(recipe) => recipe.run(),
            Self::Train(training) => training.run(),
            Self::Inspect(inspect) => inspect.run(),
            Self::Generate(generate) => generate.machine.clone().run(generate),
            Self::Chat(chat) => chat.machine.clone().run(chat),
            Self::Score(score) => score.machine.clone().run(score),
            Self::Merge(merge) => merge.machine.preferring_cpu().run(merge),
            Self::Lab(experiment) => experiment.run(),
            Self::Doctor(doctor) => doctor.run(),
            Self::Init(init) => init.run(),
            Self::Pairs(pairs) => pairs.machine.clone().run(pairs),
            Self::Label(label) => label.run(),
            Self::Eval(eval) => eval.machine.clone().run(eval),
            Self::Report(report) => report.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut flags::complete(Self::command()), "pistar", &mut script);
                print(String::from_utf8(script)?)
            }
        }
    }
}
