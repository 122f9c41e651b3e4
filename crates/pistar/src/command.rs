//! The list of commands.

use std::ffi::OsString;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use clap_complete::Shell;

use crate::doctor::Doctor;
use crate::flags::{self, Flags};
use crate::inference::{Chat, Eval, Export, Generate, Pairs, Score};
use crate::init::Init;
use crate::inspect::Inspect;
use crate::lab::Experiments;
use crate::label::LabelCommand;
use crate::machine::in_session;
use crate::merge::Merge;
use crate::pages::WriteReport;
use crate::recipe::RunRecipe;
use crate::terminal::print;
use crate::training::TrainCommand;
use crate::trl_flags;

/// RLHF for language models in one binary.
#[derive(Parser)]
#[command(name = "pistar", version, after_help = "Start with: pistar init && pistar run sentiment.yaml")]
pub enum Command {
    /// Write out an example recipe with its data
    Init(Init),
    /// Run a recipe's stages in order, going on from where it was interrupted
    Run(RunRecipe),
    #[command(flatten)]
    Train(TrainCommand),
    /// Show rows as a model will see them, and what is dropped
    Inspect(Flags<Inspect>),
    /// Sample completions of prompts, as one JSON line each
    Generate(Flags<Generate>),
    /// Talk to a model
    Chat(Flags<Chat>),
    /// Give each row's log-probabilities or reward, as one JSON line each
    Score(Flags<Score>),
    /// Sample two or more responses to each prompt, to be ranked
    Pairs(Flags<Pairs>),
    /// Rank pairs in a browser, or have a judge rank them
    Label(Box<LabelCommand>),
    /// Compare a policy with its reference and with π*, or a reward model with labelled pairs
    Eval(Flags<Eval>),
    /// Write one page about a run or a recipe, or compare several
    Report(WriteReport),
    /// Add a LoRA adapter into its base model's weights
    Merge(Flags<Merge>),
    /// Write a model or an adapter as one GGUF file, for llama.cpp and Ollama
    Export(Flags<Export>),
    /// Measure the trainers exactly, on a language small enough to enumerate
    #[command(subcommand)]
    Lab(Box<Experiments>),
    /// List the devices and libraries, and check every operation on each device
    Doctor(Flags<Doctor>),
    /// Print a shell's completion script
    Completions {
        /// Which shell
        shell: Shell,
    },
}

impl Command {
    /// The command as users meet it.
    pub fn parser() -> clap::Command {
        flags::lenient(Self::command())
    }

    /// Prints help or a usage error and exits, where the arguments call for that.
    pub fn from_arguments(arguments: impl Iterator<Item = OsString>) -> Self {
        let arguments = flags::with_booleans_attached(arguments);
        let parser = flags::lenient(trl_flags::declare(Self::command(), &arguments));
        let matches = parser.get_matches_from(arguments);
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }

    pub fn run(self) -> Result<()> {
        match self {
            Self::Init(init) => init.run(),
            Self::Run(recipe) => recipe.run(),
            Self::Train(training) => training.run(),
            Self::Inspect(flags) => flags.resolve("inspect")?.run(),
            Self::Generate(flags) => in_session(flags.resolve("generate")?),
            Self::Chat(flags) => in_session(flags.resolve("chat")?),
            Self::Score(flags) => in_session(flags.resolve("score")?),
            Self::Pairs(flags) => in_session(flags.resolve("pairs")?).map(drop),
            Self::Label(label) => label.run(),
            Self::Eval(flags) => in_session(flags.resolve("eval")?).map(drop),
            Self::Report(report) => report.run(),
            Self::Merge(flags) => in_session(flags.resolve("merge")?),
            Self::Export(flags) => in_session(flags.resolve("export")?),
            Self::Lab(experiment) => experiment.run(),
            Self::Doctor(flags) => flags.resolve("doctor")?.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::parser(), "pistar", &mut script);
                print(String::from_utf8(script)?)
            }
        }
    }
}
