//! Sends a run's story to Python, which knows whether it has a terminal or a notebook.

use pistar::internal::{Narrator, Screen, escaped, follower};
use pistar_train::events::{Event, Observer, Observers, Requests};
use serde_json::json;

use crate::error::with_arguments;
use crate::task::Link;

const BYTES_IN_MB: u64 = 1_000_000;

pub struct PythonScreen(pub Link);

/// How much of a task is told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Telling {
    Everything,
    /// Warnings, and the progress of what takes long.
    Little,
}

/// Observers that so far only tell Python. Of several ranks, only the first does.
pub fn on_screen(link: &Link, telling: Telling) -> Observers {
    let observers = Observers::default();
    if follower().is_none() {
        let mut narrator = Narrator::new(PythonScreen(link.clone()));
        observers.add(move |event: &Event, requests: &mut Requests| match event {
            Event::Note { .. } | Event::Evaluated(_) if telling == Telling::Little => Ok(()),
            _ => narrator.observe(event, requests),
        });
    }
    observers
}

impl Screen for PythonScreen {
    fn line(&mut self, text: &str) {
        self.0.tell(json!({"kind": "line", "text": escaped(text)}));
    }

    fn spell(&self, message: &str) -> String {
        with_arguments(message)
    }

    fn progress(&mut self, unit: &str, done: u64, total: u64, text: &str) {
        self.0.tell(
            json!({"kind": "progress", "unit": unit, "done": done, "total": total, "text": escaped(text)}),
        );
    }

    fn end_progress(&mut self) {
        self.0.tell(json!({"kind": "progress_ended"}));
    }

    fn download(&mut self, file: &str, done: u64, total: u64) {
        if total >= BYTES_IN_MB {
            self.progress("MB", done / BYTES_IN_MB, total / BYTES_IN_MB, file);
        }
    }

    fn end_download(&mut self) {
        self.end_progress();
    }
}
