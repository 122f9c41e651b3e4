//! Time by phase and by kernel, for `--profile`. Costs one atomic load a call while it is off.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

static ENABLED: AtomicBool = AtomicBool::new(false);
static ENTRIES: Mutex<BTreeMap<(Kind, &str), Entry>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Phase,
    Kernel,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub kind: Kind,
    pub name: &'static str,
    pub seconds: f64,
    pub calls: u64,
    /// Counted for matrix products only.
    pub flops: u64,
}

/// Adds the time until it is dropped to its entry.
pub struct Timer {
    entry: Entry,
    start: Option<Instant>,
}

pub fn enable() {
    ENABLED.store(true, Ordering::Relaxed);
}

pub(crate) fn is_enabled() -> bool {
    ENABLED.load(Ordering::Relaxed)
}

pub fn phase(name: &'static str) -> Timer {
    start(Kind::Phase, name, 0)
}

pub(crate) fn kernel(name: &'static str) -> Timer {
    start(Kind::Kernel, name, 0)
}

pub(crate) fn product(name: &'static str, multiplications: usize) -> Timer {
    start(Kind::Kernel, name, 2 * multiplications as u64)
}

/// Phases, then kernels, each with the slowest first.
pub fn report() -> Vec<Entry> {
    let mut entries: Vec<Entry> =
        ENTRIES.lock().unwrap_or_else(PoisonError::into_inner).values().copied().collect();
    entries.sort_by(|a, b| a.kind.cmp(&b.kind).then(b.seconds.total_cmp(&a.seconds)));
    entries
}

fn start(kind: Kind, name: &'static str, flops: u64) -> Timer {
    let start = is_enabled().then(Instant::now);
    Timer { entry: Entry { kind, name, seconds: 0.0, calls: 0, flops }, start }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let Some(start) = self.start else { return };
        let mut entries = ENTRIES.lock().unwrap_or_else(PoisonError::into_inner);
        let total =
            entries.entry((self.entry.kind, self.entry.name)).or_insert(Entry { flops: 0, ..self.entry });
        total.seconds += start.elapsed().as_secs_f64();
        total.calls += 1;
        total.flops += self.entry.flops;
    }
}
