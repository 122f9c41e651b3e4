//! Rewrites a report at intervals, however long a step takes. So a page that has gone stale knows that pistar has died.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::terminal::note;

const INTERVAL: Duration = Duration::from_secs(15);
/// A long run's report is refreshed more seldom, so that training takes at least this many times as long.
const TRAINING_PER_REPORT: u32 = 100;

/// It ends when it is dropped, once it has done what was asked of it.
pub struct Refresher(Option<(Sender<()>, JoinHandle<()>)>);

impl Refresher {
    /// Writes at once. `write` is told how long it will be until the next time.
    pub fn start(write: impl Fn(Duration) -> Result<()> + Send + 'static) -> Self {
        let (sender, requests) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut interval = INTERVAL;
            let mut has_warned = false;
            loop {
                let began = Instant::now();
                if let Err(error) = write(interval)
                    && !std::mem::replace(&mut has_warned, true)
                {
                    warn_of_stale_report(&error);
                }
                let next = INTERVAL.max(TRAINING_PER_REPORT * began.elapsed());
                if requests.recv_timeout(std::mem::replace(&mut interval, next))
                    == Err(RecvTimeoutError::Disconnected)
                {
                    return;
                }
                requests.try_iter().for_each(drop);
            }
        });
        Self(Some((sender, thread)))
    }

    pub fn refresh(&self) {
        if let Some((sender, _)) = &self.0 {
            sender.send(()).ok();
        }
    }
}

impl Drop for Refresher {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            thread.join().ok();
        }
    }
}

/// A page that can't be written is no reason to lose a run.
pub fn warn_of_stale_report(error: &anyhow::Error) {
    let error = error.to_string();
    note("warning", format_args!("the report is out of date: {}", error.lines().next().unwrap_or_default()));
}
