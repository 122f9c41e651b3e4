//! pistar is RLHF for language models in one binary. This crate is that command, and a way to run its training from Rust.
//!
//! A [`Stage`] is one command's run, and takes the keys of its config file:
//!
//! ```no_run
//! use pistar::{Method, Stage};
//!
//! let sft = Stage::new(Method::Sft)
//!     .set("model", "HuggingFaceTB/SmolLM2-135M-Instruct")
//!     .set("data", "demonstrations.jsonl")
//!     .set("output", "runs/sft")
//!     .run()?;
//!
//! // A reward can be a closure.
//! let grpo = Stage::new(Method::Grpo)
//!     .set("model", sft.folder().display())
//!     .set("data", "questions.jsonl")
//!     .set("output", "runs/grpo")
//!     .set("max_steps", 100)
//!     .reward("right", |response| f64::from(response.column("answer").as_deref() == Some(response.text().trim())))
//!     .run()?;
//! println!("{:?}", grpo.metrics().last());
//! # Ok::<(), pistar::Error>(())
//! ```

#![warn(missing_docs)]

mod command;
mod disk;
mod doctor;
mod http;
mod inference;
mod init;
mod input;
mod inspect;
mod lab;
mod label;
mod library;
mod machine;
mod merge;
mod pages;
mod ranks;
mod recipe;
mod reward;
mod run;
mod settings;
mod stage;
mod terminal;

use std::process::ExitCode;
use std::time::Duration;

pub use library::{Error, Finished, Response, Stage};
pub use stage::Method;

/// How long another rank leaves it to rank 0 to report an error, which they usually share.
const RANK_0S_HEAD_START: Duration = Duration::from_secs(3);

/// Runs the `pistar` command with this process's arguments.
pub fn main() -> ExitCode {
    let outcome = command::Command::from_arguments(std::env::args_os()).and_then(command::Command::run);
    let code = match outcome.as_ref().map_err(|error| (error, error.downcast_ref::<run::Stopped>())) {
        Ok(()) => 0,
        Err((error, _)) if error.is::<terminal::ClosedPipe>() => 0,
        Err((_, Some(stopped))) => ranks::follower().map_or(stopped.exit_code(), |_| 0),
        Err((error, None)) => {
            report(error);
            return ExitCode::FAILURE;
        }
    };
    ranks::leave();
    code.into()
}

fn report(error: &anyhow::Error) {
    let place = ranks::follower().map(|rank| {
        std::thread::sleep(RANK_0S_HEAD_START);
        format!("rank {rank}: ")
    });
    terminal::insist(format_args!("error: {}{error:#}\n", place.unwrap_or_default()));
}
