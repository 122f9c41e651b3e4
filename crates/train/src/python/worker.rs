//! The Python process that has imported one file or module, and the exchange with it.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::Value;

use super::group::ProcessGroup;
use super::link::Interpreter;

const SOURCE: &str = include_str!("worker.py");
/// The Python package calls its users' functions with the same code.
const PACKAGE: [&str; 3] = [
    include_str!("../../../python/pistar/_reward_calls.py"),
    include_str!("../../../python/pistar/_tool_schemas.py"),
    include_str!("../../../python/pistar/_tool_calls.py"),
];
pub const UNREADABLE: &str = "what it logged can't be read\nhint: log only plain numbers, texts and lists";
const REPLY_MARK: &str = "pistar-reply ";
/// For leaving in good order, which flushes whatever files the functions wrote.
const TIME_TO_EXIT: Duration = Duration::from_secs(1);

/// Threads do the reading and writing, so that a worker that hangs blocks neither.
pub struct Worker {
    group: ProcessGroup,
    requests: Sender<String>,
    replies: Receiver<String>,
    timeout: Duration,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Answer(Value),
    Error(String),
}

impl Worker {
    pub fn start(python: &Path, source: &Path, timeout: Duration) -> Result<Self> {
        let mut command = Command::new(python);
        command.args(["-c", SOURCE]).arg(source).args(PACKAGE).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut group = ProcessGroup::start(&mut command).map_err(|cause| {
            anyhow!(
                "can't start {}: {cause}\nhint: give the interpreter's path with [[python]]",
                python.display()
            )
        })?;

        let mut input = group.process.stdin.take().expect("it is piped");
        let output = group.process.stdout.take().expect("it is piped");
        let (requests, to_write) = mpsc::channel::<String>();
        let (read, replies) = mpsc::channel();
        std::thread::spawn(move || to_write.iter().try_for_each(|line| writeln!(input, "{line}")));
        std::thread::spawn(move || {
            let lines = BufReader::new(output).lines().map_while(Result::ok);
            let mut marked = lines.filter_map(|line| line.strip_prefix(REPLY_MARK).map(String::from));
            marked.try_for_each(|reply| read.send(reply))
        });
        Ok(Self { group, requests, replies, timeout })
    }
}

impl Interpreter for Worker {
    fn exchange(&mut self, request: Value) -> Result<Value> {
        // If the worker has gone, waiting for its reply says so.
        let _ = self.requests.send(request.to_string());
        match self.replies.recv_timeout(self.timeout) {
            Ok(line) => match serde_json::from_str(&line).ok().context(UNREADABLE)? {
                Reply::Answer(answer) => Ok(answer),
                Reply::Error(text) => bail!("{}\nhint: mend the function", text.trim_end()),
            },
            Err(RecvTimeoutError::Timeout) => {
                // A late answer must not be taken for that of the next request.
                let _ = self.group.kill();
                bail!(
                    "it gave no answer in {} seconds\nhint: look for a loop that never ends, or raise [[reward_timeout]]",
                    self.timeout.as_secs()
                )
            }
            Err(RecvTimeoutError::Disconnected) => {
                let status =
                    self.group.kill().map_or_else(|cause| cause.to_string(), |status| status.to_string());
                bail!("Python ended without an answer ({status})\nhint: see what it printed above")
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It leaves when its input closes.
        self.requests = mpsc::channel().0;
        let _ = self.replies.recv_timeout(TIME_TO_EXIT);
        let _ = self.group.kill();
    }
}
