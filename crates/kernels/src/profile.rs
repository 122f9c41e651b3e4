//! Time by phase and by kernel. A profile belongs to the threads that it is attached to, so two runs in one process
//! each have their own. On any other thread a timer does nothing.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

thread_local! {
    static ATTACHED: OnceCell<Profile> = const { OnceCell::new() };
}

/// Its clones are the same profile.
#[derive(Clone, Default)]
pub struct Profile(Arc<Mutex<Entries>>);

type Entries = BTreeMap<(Kind, &'static str), Entry>;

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

/// Of a device's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryUse {
    /// At any one time so far.
    pub most_in_buffers: usize,
    /// What has been taken from the driver for buffers, with the gaps between them.
    pub held: usize,
}

/// Adds the time until it is dropped to its entry.
pub struct Timer {
    entry: Entry,
    running: Option<(Profile, Instant)>,
}

impl Profile {
    /// From now on, this thread's timers add to it, unless the thread has a profile already.
    pub fn attach_to_this_thread(&self) {
        ATTACHED.with(|attached| drop(attached.set(self.clone())));
    }

    /// Phases, then kernels, each with the slowest first.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries: Vec<Entry> = self.lock().values().copied().collect();
        entries.sort_by(|a, b| a.kind.cmp(&b.kind).then(b.seconds.total_cmp(&a.seconds)));
        entries
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn is_enabled() -> bool {
    ATTACHED.with(|attached| attached.get().is_some())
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

fn start(kind: Kind, name: &'static str, flops: u64) -> Timer {
    let running = ATTACHED.with(|attached| attached.get().map(|profile| (profile.clone(), Instant::now())));
    Timer { entry: Entry { kind, name, seconds: 0.0, calls: 0, flops }, running }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let Some((profile, start)) = &self.running else { return };
        let mut entries = profile.lock();
        let total =
            entries.entry((self.entry.kind, self.entry.name)).or_insert(Entry { flops: 0, ..self.entry });
        total.seconds += start.elapsed().as_secs_f64();
        total.calls += 1;
        total.flops += self.entry.flops;
    }
}
