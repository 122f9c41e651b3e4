//! Keeps a run's report.html up to date.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use pistar_train::events::{Event, Observer, Requests};

use crate::pages::{Refresher, report, warn_of_stale_report};

/// Its clones are the same observer.
#[derive(Clone, Default)]
pub struct Reports(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    refresher: Option<Refresher>,
    /// Of a run that has begun and not finished.
    unfinished: Option<PathBuf>,
}

impl Reports {
    /// For when the run has returned, and its folder is as it will stay.
    pub fn end(&self) {
        let State { refresher, unfinished } = std::mem::take(&mut *self.state());
        drop(refresher);
        if let Some(Err(error)) = unfinished.map(|folder| report::write_for_run(&folder, None)) {
            warn_of_stale_report(&error);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Reports {
    fn observe(&mut self, event: &Event, _: &mut Requests) -> Result<()> {
        let mut state = self.state();
        match event {
            Event::Opened(folder) => {
                let path = folder.path.clone();
                state.unfinished = Some(path.clone());
                state.refresher =
                    Some(Refresher::start(move |interval| report::write_for_run(&path, Some(interval))));
            }
            Event::TrainingBegan { .. } => state.refresher.iter().for_each(Refresher::refresh),
            // The finished report goes among the run's files before they are moved into place.
            Event::Closing(folder) if folder.record.is_finished() => {
                *state = State::default();
                if let Err(error) = report::write_finished(&folder.home, &folder.path, &folder.record) {
                    warn_of_stale_report(&error);
                }
            }
            Event::Abandoning => state.refresher = None,
            Event::Closing(folder) => state.unfinished = Some(folder.path.clone()),
            _ => {}
        }
        Ok(())
    }
}
