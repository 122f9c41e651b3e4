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
mod doctor;
mod flags;
mod inference;
mod init;
mod inspect;
mod lab;
mod label;
mod launcher;
mod library;
mod machine;
mod manifest;
mod merge;
mod observers;
mod pages;
mod preference;
mod profile;
mod ranks;
mod recipe;
#[cfg(test)]
mod reference;
mod terminal;
mod training;
mod trl_flags;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

pub use library::{Error, Finished, Response, Stage};
use pistar_train::Stopped;
pub use pistar_train::stage::Method;

/// How long another rank leaves it to rank 0 to report an error, which they usually share.
const RANK_0S_HEAD_START: Duration = Duration::from_secs(3);

/// Runs the `pistar` command with this process's arguments.
pub fn main() -> ExitCode {
    exit_status(std::env::args_os()).into()
}

/// What the Python package takes from the command. It is no part of the API, and may change in any release.
#[doc(hidden)]
pub mod internal {
    use std::ffi::OsString;

    pub use crate::launcher::follower;
    pub use crate::observers::{Narrator, Screen, Tracking};
    pub use crate::ranks::join;
    pub use crate::terminal::escaped;
    pub use crate::training::train_untracked;

    /// Runs the command inside an interpreter, whose `script` was given the `arguments`.
    pub fn hosted_main(interpreter: OsString, script: OsString, arguments: Vec<OsString>) -> u8 {
        crate::launcher::HOST.get_or_init(|| (interpreter, [&[script], &arguments[..]].concat()));
        crate::exit_status(["pistar".into()].into_iter().chain(arguments))
    }
}

fn exit_status(arguments: impl Iterator<Item = OsString>) -> u8 {
    pistar_data::hide_caught_panics();
    match command::Command::from_arguments(arguments).run() {
        Ok(()) => 0,
        Err(error) if error.is::<terminal::ClosedPipe>() => 0,
        // A launcher takes another rank's failure as a reason to kill rank 0.
        Err(error) if error.is::<Stopped>() && launcher::follower().is_some() => 0,
        Err(error) if error.is::<Stopped>() => observers::signals::exit_code(),
        Err(error) => {
            report(&error);
            1
        }
    }
}

fn report(error: &anyhow::Error) {
    let place = launcher::follower().map(|rank| {
        std::thread::sleep(RANK_0S_HEAD_START);
        format!("rank {rank}: ")
    });
    let message = terminal::with_flags(format_args!("{error:#}"));
    terminal::say_on_any_rank(format_args!("error: {}{message}\n", place.unwrap_or_default()));
}
