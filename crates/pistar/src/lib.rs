//! pistar is RLHF for language models in one binary. This crate is its command line.

mod command;
mod doctor;
mod http;
mod inference;
mod input;
mod inspect;
mod lab;
mod machine;
mod merge;
mod recipe;
mod reward;
mod run;
mod settings;
mod stage;
mod terminal;

use std::process::ExitCode;

/// Runs the `pistar` command with this process's arguments.
pub fn main() -> ExitCode {
    match command::Command::from_arguments(std::env::args_os()).and_then(command::Command::run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<terminal::ClosedPipe>() => ExitCode::SUCCESS,
        Err(error) => {
            terminal::say(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
