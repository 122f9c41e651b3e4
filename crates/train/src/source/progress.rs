//! Progress in tokenising a data set, which is shown only where that takes a while.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::events::{Event, Observers};

const QUIET_TIME: Duration = Duration::from_secs(2);

pub(super) struct RowProgress<'a> {
    observers: &'a Observers,
    total: usize,
    data_name: &'a str,
    quiet_until: Instant,
    is_shown: AtomicBool,
}

impl<'a> RowProgress<'a> {
    pub fn new(observers: &'a Observers, total: usize, data_name: &'a str) -> Self {
        let quiet_until = Instant::now() + QUIET_TIME;
        Self { observers, total, data_name, quiet_until, is_shown: AtomicBool::new(false) }
    }

    pub fn advance_to(&self, done: usize) {
        if done < self.total && Instant::now() >= self.quiet_until {
            self.is_shown.store(true, Ordering::Relaxed);
        }
        if self.is_shown.load(Ordering::Relaxed) {
            self.observers.emit(Event::Progress {
                unit: "tokenised",
                done: done as u64,
                total: self.total as u64,
                text: self.data_name,
            });
        }
    }

    pub fn end(self) {
        if self.is_shown.into_inner() {
            self.observers.emit(Event::ProgressEnded);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::events::Requests;

    /// Each report's count and total, and `None` for the end.
    fn reports(quiet_time: Duration) -> Vec<Option<(u64, u64)>> {
        let (sender, receiver) = mpsc::channel();
        let observers = Observers::default();
        observers.add(move |event: &Event, _: &mut Requests| match *event {
            Event::Progress { done, total, .. } => Ok(sender.send(Some((done, total)))?),
            _ => Ok(sender.send(None)?),
        });
        let quiet_until = Instant::now() + quiet_time;
        let progress = RowProgress { quiet_until, ..RowProgress::new(&observers, 9, "rows") };
        progress.advance_to(4);
        progress.advance_to(9);
        progress.end();
        receiver.try_iter().collect()
    }

    #[test]
    fn only_slow_work_is_reported() {
        assert_eq!(reports(Duration::ZERO), [Some((4, 9)), Some((9, 9)), None]);
        assert_eq!(reports(Duration::from_secs(3600)), []);
    }
}
