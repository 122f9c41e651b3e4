//! A reward function in Python, called as TRL calls it, in one worker that lives as long as the run.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use pistar_data::{Content, Message};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::function::{Completion, RewardFunction};

const WORKER: &str = include_str!("worker.py");

pub struct PythonFunction {
    file: PathBuf,
    name: String,
    timeout: Duration,
    worker: Mutex<Worker>,
}

/// Threads do the reading and writing, so that a worker that hangs blocks neither.
struct Worker {
    process: Child,
    requests: Sender<String>,
    replies: Receiver<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    /// As text, since JSON has no NaN.
    Rewards(Vec<Option<String>>),
    Error(String),
}

impl PythonFunction {
    /// Returns once the file has been imported.
    pub fn start(python: &Path, file: &Path, name: &str, timeout: Duration) -> Result<Self> {
        ensure!(
            file.is_file(),
            "there is no file {}\nhint: check the path before the colon in [[reward]]",
            file.display()
        );
        let mut command = Command::new(python);
        command.args(["-c", WORKER]).arg(file).arg(name).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().map_err(|cause| {
            anyhow!(
                "can't start {}: {cause}\nhint: give the interpreter's path with [[python]]",
                python.display()
            )
        })?;

        let (mut input, output) = process.stdin.take().zip(process.stdout.take()).expect("both are piped");
        let (requests, to_write) = mpsc::channel::<String>();
        let (read, replies) = mpsc::channel();
        std::thread::spawn(move || to_write.iter().try_for_each(|line| writeln!(input, "{line}")));
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| read.send(line))
        });

        let worker = Mutex::new(Worker { process, requests, replies });
        let function = Self { file: file.into(), name: name.into(), timeout, worker };
        function
            .exchange(None)
            .map_err(|error| error.context(format!("the reward {}:{name}", file.display())))?;
        Ok(function)
    }

    fn exchange(&self, request: Option<Value>) -> Result<Vec<Option<String>>> {
        let mut worker = self.worker.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(request) = request {
            // If the worker has gone, waiting for its reply says so.
            let _ = worker.requests.send(request.to_string());
        }
        loop {
            match worker.replies.recv_timeout(self.timeout).map(|line| serde_json::from_str(&line)) {
                Ok(Ok(Reply::Rewards(values))) => return Ok(values),
                Ok(Ok(Reply::Error(text))) => bail!("{}\nhint: mend the function", text.trim_end()),
                // A wrapper script or sitecustomize may print before the worker takes over.
                Ok(Err(_)) => {}
                Err(RecvTimeoutError::Timeout) => bail!(
                    "it gave no answer in {} seconds\nhint: look for a loop that never ends, or raise [[reward_timeout]]",
                    self.timeout.as_secs()
                ),
                Err(RecvTimeoutError::Disconnected) => {
                    let status =
                        worker.stop().map_or_else(|cause| cause.to_string(), |status| status.to_string());
                    bail!("Python ended without an answer ({status})\nhint: see what it printed above")
                }
            }
        }
    }
}

impl RewardFunction for PythonFunction {
    fn score(&self, completions: &[Completion]) -> Result<Vec<Option<f64>>> {
        let each = |value: &dyn Fn(&Completion) -> Value| Value::from_iter(completions.iter().map(value));
        let names: BTreeSet<&String> = completions.iter().flat_map(|one| one.row.columns().keys()).collect();
        let column = |name: &String| (name.clone(), each(&|one| json!(one.row.columns().get(name))));
        let mut arguments: Map<String, Value> = names.into_iter().map(column).collect();
        let completion = |one: &Completion| match one.exchange.prompt() {
            Content::Text(_) => json!(one.text),
            Content::Chat(_) => json!([Message::assistant(&one.text)]),
        };
        arguments.extend([
            ("prompts".into(), each(&|one| json!(one.exchange.prompt()))),
            ("completions".into(), each(&completion)),
            (
                "completion_ids".into(),
                each(&|one| json!(one.policy_view.as_ref().map(|view| &view.response))),
            ),
        ]);
        let values = self.exchange(Some(Value::Object(arguments)))?;
        values.into_iter().map(|value| Ok(value.map(|text| text.parse()).transpose()?)).collect()
    }

    fn label(&self) -> String {
        self.name.clone()
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.file)
    }
}

impl Worker {
    fn stop(&mut self) -> std::io::Result<std::process::ExitStatus> {
        self.process.kill()?;
        self.process.wait()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Closing its input lets it leave in good order, flushing whatever files the function wrote.
        self.requests = mpsc::channel().0;
        let _ = self.replies.recv_timeout(Duration::from_secs(1));
        let _ = self.stop();
    }
}
