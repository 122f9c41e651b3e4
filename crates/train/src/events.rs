//! What a run tells its observers, and what they can ask of it.
//!
//! Texts name settings as [`spelling`](crate::spelling) describes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
pub use pistar_hub::Download;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::folder::{Comparison, LoggedSample, RunFolder};

/// Events that hold the run's folder or samples are emitted on rank 0 only, and the rest on every rank.
pub enum Event<'a> {
    /// A fact about the run, for people.
    Note {
        label: &'a str,
        text: &'a str,
    },
    Warning(&'a str),
    Download(&'a Download),
    /// Progress of long work other than training steps, such as rejection sampling.
    Progress {
        unit: &'a str,
        done: u64,
        total: u64,
        text: &'a str,
    },
    ProgressEnded,
    /// The run has locked its folder, and written its record there.
    Opened(&'a RunFolder),
    /// The first step is about to begin. In a resumed run, `done` is above zero.
    TrainingBegan {
        /// Only rank 0 has it.
        folder: Option<&'a RunFolder>,
        done: u64,
        steps: u64,
        /// The lines of metrics.jsonl so far.
        history: &'a [Value],
    },
    StepBegan,
    Stepped(Measurement<'a>),
    /// On held-out rows. Step 0 is before any training.
    Evaluated(Measurement<'a>),
    /// A step's line, with any evaluation, has been added to metrics.jsonl.
    Logged {
        folder: &'a RunFolder,
        line: &'a Value,
    },
    CheckpointSaved(&'a Path),
    /// No further step will be taken.
    TrainingEnded,
    /// Samples that are worth showing, from outside any step.
    Sampled(&'a [LoggedSample]),
    Compared(&'a Comparison),
    /// The run has failed or been stopped, and may now remove its folder. Nothing may write there meanwhile.
    Abandoning,
    /// The record has its last status. What an observer writes among the logs now is still part of the run.
    Closing(&'a RunFolder),
}

/// What a step or an evaluation found.
#[derive(Clone, Copy)]
pub struct Measurement<'a> {
    pub step: u64,
    pub metrics: &'a BTreeMap<String, f64>,
    pub samples: &'a [LoggedSample],
}

/// What observers want done. A run acts on it after the step in which it was asked, on all ranks if any asks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Requests {
    /// Save a checkpoint and end, with the error [`Stopped`](crate::Stopped).
    pub stop: bool,
    /// Take no further step, and end as after the last.
    pub finish: bool,
    pub save: bool,
    pub evaluate: bool,
}

pub trait Observer: Send {
    /// An error ends the run after the step in which it came.
    fn observe(&mut self, event: &Event, requests: &mut Requests) -> Result<()>;
}

impl<F: FnMut(&Event, &mut Requests) -> Result<()> + Send> Observer for F {
    fn observe(&mut self, event: &Event, requests: &mut Requests) -> Result<()> {
        self(event, requests)
    }
}

/// One run's observers. Its clones reach the same ones, and with none it is silent.
#[derive(Clone, Default)]
pub struct Observers(Arc<Mutex<ObserverState>>);

#[derive(Default)]
struct ObserverState {
    observers: Vec<Box<dyn Observer>>,
    requests: Requests,
    first_error: Option<anyhow::Error>,
}

impl Observers {
    pub fn add(&self, observer: impl Observer + 'static) {
        self.lock().observers.push(Box::new(observer));
    }

    pub fn emit(&self, event: Event) {
        let ObserverState { observers, requests, first_error } = &mut *self.lock();
        for observer in observers {
            if let Err(error) = observer.observe(&event, requests) {
                first_error.get_or_insert(error);
            }
        }
    }

    pub fn note(&self, label: &str, text: impl Display) {
        self.emit(Event::Note { label, text: &text.to_string() });
    }

    pub fn warn(&self, text: impl Display) {
        self.emit(Event::Warning(&text.to_string()));
    }

    pub(crate) fn download(&self, download: Download) {
        self.emit(Event::Download(&download));
    }

    /// What has been asked since the last call, unless an observer has failed since.
    pub(crate) fn take_requests(&self) -> Result<Requests> {
        let mut state = self.lock();
        match state.first_error.take() {
            Some(error) => Err(error),
            None => Ok(std::mem::take(&mut state.requests)),
        }
    }

    fn lock(&self) -> MutexGuard<'_, ObserverState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Requests {
    /// All that either asks for.
    pub fn or(self, other: Self) -> Self {
        Self {
            stop: self.stop || other.stop,
            finish: self.finish || other.finish,
            save: self.save || other.save,
            evaluate: self.evaluate || other.evaluate,
        }
    }
}
