//! Metrics for Weights & Biases and MLflow, through the user's own Python packages in a process of their own.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use pistar_train::config::{Destination, Files, ToValue};
use pistar_train::events::{Event, Observer, Requests};
use pistar_train::folder::RunFolder;
use serde_json::{Value, json};

use crate::terminal::note;

/// The Python package logs with the same code.
const SOURCE: &str = include_str!("../../../python/pistar/_trackers.py");
/// Runs the source that is its argument. Files in the working folder must not stand in for what that imports.
const STARTER: &str = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv[1])";

/// Which trackers a run is logged to, and under what name.
pub struct Tracking {
    places: Vec<Destination>,
    run_name: Option<String>,
}

impl Tracking {
    /// `None` if the settings name no tracker.
    pub fn of(files: &Files) -> Option<Self> {
        let is_tracker = |place: &Destination| matches!(place, Destination::Wandb | Destination::Mlflow);
        let places = Vec::from_iter(files.report_to.iter().copied().filter(is_tracker));
        (!places.is_empty()).then(|| Self { places, run_name: files.run_name.clone() })
    }

    /// The arguments of `Trackers` in the Python source.
    pub fn opening(&self, folder: &RunFolder, history: &[Value]) -> Value {
        let own_name = || Some(std::path::absolute(&folder.path).ok()?.file_name()?.to_string_lossy().into());
        json!({
            "places": self.places.to_value(),
            "name": self.run_name.clone().or_else(own_name).unwrap_or("pistar".into()),
            "settings": folder.record.settings,
            "history": history,
        })
    }
}

/// A tracker that fails is no reason to lose a run, so every failure is a warning.
pub struct Trackers {
    tracking: Tracking,
    python: PathBuf,
    process: Option<Child>,
}

impl Trackers {
    pub fn new(tracking: Tracking, python: PathBuf) -> Self {
        Self { tracking, python, process: None }
    }

    fn start(&mut self, opening: &Value) -> io::Result<()> {
        let mut command = Command::new(&self.python);
        command.args(["-c", STARTER, SOURCE]).stdin(Stdio::piped()).stdout(io::stderr());
        self.process = Some(command.spawn()?);
        self.send(opening)
    }

    fn send(&mut self, message: &Value) -> io::Result<()> {
        let input = self.process.as_mut().and_then(|process| process.stdin.as_mut());
        input.map_or(Ok(()), |input| input.write_all(format!("{message}\n").as_bytes()))
    }

    /// Waits until what has been sent is logged.
    fn close(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.wait().ok();
        }
    }
}

impl Observer for Trackers {
    fn observe(&mut self, event: &Event, _: &mut Requests) -> Result<()> {
        let outcome = match event {
            Event::TrainingBegan { folder: Some(folder), history, .. } => {
                self.start(&self.tracking.opening(folder, history))
            }
            Event::Logged { line, .. } => self.send(&json!({"line": line})),
            Event::Closing(folder) => {
                let sent = self.send(&json!({"status": folder.record.status}));
                self.close();
                sent
            }
            _ => Ok(()),
        };
        if let Err(cause) = outcome {
            self.close();
            let python = self.python.display();
            note(
                "warning",
                format_args!("[[report_to]] gets no more metrics from {python}: {cause}; see [[python]]"),
            );
        }
        Ok(())
    }
}

impl Drop for Trackers {
    fn drop(&mut self) {
        self.close();
    }
}
