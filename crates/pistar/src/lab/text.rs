//! The lab's numbers and progress.

use std::sync::Mutex;

use crate::terminal::Progress;

/// A KL, which rounding can leave a little below zero.
pub fn nats(kl: f64) -> String {
    match kl {
        ..1e-6 => "< 1e-6".to_owned(),
        ..1e-4 => format!("{kl:.0e}"),
        _ => format!("{kl:.4}"),
    }
}

/// Counts runs as they end on any thread.
#[derive(Default)]
pub struct RunCounter(Mutex<Option<(Progress, usize)>>);

impl RunCounter {
    pub fn one_more_of(&self, total: usize) {
        let Ok(mut counted) = self.0.lock() else { return };
        let (mut progress, before) =
            counted.take().unwrap_or_else(|| (Progress::new("runs", total as u64), 0));
        progress.advance_to(before as u64 + 1, "");
        if before + 1 == total {
            progress.finish();
        } else {
            *counted = Some((progress, before + 1));
        }
    }
}
