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
mod ranks;
mod recipe;
mod reward;
mod run;
mod settings;
mod stage;
mod terminal;

use std::process::ExitCode;
use std::time::Duration;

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
