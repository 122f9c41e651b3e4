//! What a trainer holds: a job with its rows and their tokens.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use pistar::internal::{Screen, Tracking, follower, train_untracked};
use pistar_train::config::{Given, Values};
use pistar_train::events::{Event, Measurement, Observer, Requests};
use pistar_train::folder::Record;
use pistar_train::folder::layout::progress_files;
use pistar_train::python::{Interpreter, PythonLink};
use pistar_train::reward::{PythonFunction, RewardFunction};
use pistar_train::session::Runtime;
use pistar_train::stage::method_named;
use pyo3::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config;
use crate::error::{detached, lock};
use crate::screen::{PythonScreen, Telling, on_screen};
use crate::task::{Link, Task};
use crate::world::world;

/// TRL's keys that the Python side acts on.
const KEYS_OF_THE_PACKAGE: [&str; 2] = ["logging_steps", "disable_tqdm"];

#[pyclass(frozen, module = "pistar._native")]
pub struct Job(Arc<Mutex<pistar_train::Job>>);

#[derive(Deserialize)]
struct Request {
    action: Action,
    /// The config's.
    arguments: Values,
    /// Settings that follow from the trainer's own arguments.
    overrides: Values,
    /// The key and the label of each reward that is a Python function.
    functions: Vec<(String, String)>,
    /// Whether the tools or the environment are objects of this interpreter.
    has_tools: bool,
    reference: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Check,
    Train,
    Evaluate,
}

#[pymethods]
impl Job {
    #[new]
    fn new(py: Python, method: &str) -> PyResult<Self> {
        detached(py, || Ok(Self(Arc::new(pistar_train::Job::new(method_named(method)?).into()))))
    }

    /// Takes each row as JSON. Returns the name by which a setting can give them.
    fn add_rows(&self, py: Python, name: &str, rows: Vec<String>) -> PyResult<String> {
        detached(py, || {
            let parse = |(index, row): (usize, String)| {
                serde_json::from_str(&row)
                    .with_context(|| format!("row {} of {name} can't be read", index + 1))
            };
            // Python's own threads are left alone, and so is a process that it forks later.
            let threads = rayon::ThreadPoolBuilder::new().build()?;
            let rows: Result<Vec<Value>> =
                threads.install(|| rows.into_par_iter().enumerate().map(parse).collect());
            Ok(lock(&self.0).add_rows(name, rows?))
        })
    }

    fn start(&self, request: String) -> PyResult<Task> {
        let job = self.0.clone();
        Task::spawn(move |link| perform(&mut lock(&job), serde_json::from_str(&request)?, link))
    }

    /// The files of the model in a finished run's folder. `None` if the folder has no such run.
    #[staticmethod]
    fn model_files(py: Python, folder: PathBuf) -> PyResult<Option<Vec<String>>> {
        detached(py, || {
            let files = Record::read(&folder)?.filter(Record::is_finished).map(|record| record.files);
            let is_the_models = |file: &String| progress_files().all(|name| name != file);
            Ok(files.map(|files| files.into_iter().filter(is_the_models).collect()))
        })
    }
}

fn perform(job: &mut pistar_train::Job, request: Request, link: &Link) -> Result<()> {
    job.settings = Given::new(job.settings.schema().clone());
    let mut translation = config::apply(request.arguments, &mut job.settings)?;
    job.settings.set_all(&request.overrides.into())?;
    translation.ignored.retain(|key| !KEYS_OF_THE_PACKAGE.contains(&key.as_str()));
    let notes = translation.finish(&mut job.settings)?;
    job.reference = request.reference;
    let python = PythonLink::new(link.clone());
    job.tools = request.has_tools.then(|| python.clone());
    let function = |(key, label): (String, String)| -> (String, Arc<dyn RewardFunction>) {
        (key.clone(), Arc::new(PythonFunction::new(&key, &label, python.clone())))
    };
    job.rewards = request.functions.into_iter().map(function).collect();

    let is_training = request.action == Action::Train;
    let observers = on_screen(link, if is_training { Telling::Everything } else { Telling::Little });
    // The runtime is this task's own, so that its threads and buffers go with it.
    let prepared = job.prepare(&Runtime::new(world()?), &observers)?;
    observers.add(Callbacks { link: link.clone(), tracking: Tracking::of(&prepared.common().files) });
    match request.action {
        Action::Check => prepared.check_memory(),
        Action::Evaluate => prepared.evaluate(&observers),
        Action::Train => {
            for (label, text) in notes.iter().filter(|_| follower().is_none()) {
                PythonScreen(link.clone()).note(label, text);
            }
            train_untracked(prepared, &observers)
        }
    }
}

impl Interpreter for Link {
    fn exchange(&mut self, request: Value) -> Result<Value> {
        let reply = self.ask(json!({"kind": "reward", "request": request}))?;
        match reply.get("error").and_then(Value::as_str) {
            Some(cause) => bail!("{cause}\nhint: mend the function"),
            None => Ok(reply),
        }
    }
}

/// Gives Python's callbacks the events, and the run what they ask for.
struct Callbacks {
    link: Link,
    tracking: Option<Tracking>,
}

impl Callbacks {
    fn message(&self, event: &Event) -> Option<Value> {
        let measured =
            |kind, Measurement { step, metrics, .. }| json!({"kind": kind, "step": step, "metrics": metrics});
        Some(match *event {
            Event::TrainingBegan { folder, done, steps, history } => {
                let tracking = self.tracking.as_ref().zip(folder);
                let trackers = tracking.map(|(tracking, folder)| tracking.opening(folder, history));
                json!({"kind": "began", "done": done, "steps": steps, "history": history, "trackers": trackers})
            }
            Event::StepBegan => json!({"kind": "step_began"}),
            Event::Stepped(measurement) => measured("stepped", measurement),
            Event::Evaluated(measurement) => measured("evaluated", measurement),
            Event::Logged { line, .. } => json!({"kind": "logged", "line": line}),
            Event::CheckpointSaved(path) => json!({"kind": "saved", "path": path.to_string_lossy()}),
            Event::Closing(folder) => {
                json!({"kind": "closing", "status": folder.record.status, "results": folder.record.results})
            }
            _ => return None,
        })
    }
}

impl Observer for Callbacks {
    fn observe(&mut self, event: &Event, requests: &mut Requests) -> Result<()> {
        // No reply comes to a task that has been abandoned, and that one must stop anyway.
        if let Some(reply) = self.message(event).and_then(|message| self.link.ask(message).ok()) {
            *requests = requests.or(Requests::deserialize(reply)?);
        }
        requests.stop |= self.link.must_stop();
        Ok(())
    }
}
