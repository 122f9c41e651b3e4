//! SIGINT and SIGTERM. While a run trains, the first asks it to stop after its step, and the second ends the process.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, Once};
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::terminal::{note, say};

/// The error of a run that was asked to stop, and has saved a checkpoint.
#[derive(Debug, thiserror::Error)]
#[error("the run was stopped by a signal, and can be resumed")]
pub struct Stopped(pub(super) usize);

impl Stopped {
    /// A shell's for a process that the signal ended, so that a script doesn't take the run for finished.
    pub fn exit_code(&self) -> u8 {
        128 + self.0 as u8
    }
}

#[derive(Default)]
struct Flags {
    ends_at_once: Arc<AtomicBool>,
    /// The signal's number, or 0.
    received: Arc<AtomicUsize>,
}

static FLAGS: LazyLock<Flags> = LazyLock::new(Flags::default);

/// Only the command calls it: a program that uses the library keeps its own handlers.
pub fn handle_signals() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        FLAGS.ends_at_once.store(true, SeqCst);
        if let Err(cause) = FLAGS.register() {
            note("warning", format_args!("a signal will end this run without a checkpoint: {cause}"));
        }
    });
}

impl Flags {
    fn register(&self) -> io::Result<()> {
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, self.ends_at_once.clone())?;
            flag::register(signal, self.ends_at_once.clone())?;
            flag::register_usize(signal, self.received.clone(), signal as usize)?;
        }
        // A limit on the size of files then gives an error, as a full disk does.
        #[cfg(unix)]
        flag::register(signal_hook::consts::SIGXFSZ, Arc::<AtomicBool>::default())?;

        let received = self.received.clone();
        thread::spawn(move || {
            while received.load(SeqCst) == 0 {
                thread::sleep(Duration::from_millis(100));
            }
            say("\nStopping after this step, with a checkpoint. Another signal stops at once.");
        });
        Ok(())
    }
}

/// Holds the first signal back for as long as it lives.
pub struct Interrupts(());

impl Interrupts {
    pub fn hold() -> Self {
        FLAGS.ends_at_once.store(FLAGS.received.load(SeqCst) != 0, SeqCst);
        Self(())
    }

    pub fn received(&self) -> Option<usize> {
        Some(FLAGS.received.load(SeqCst)).filter(|&signal| signal != 0)
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        FLAGS.ends_at_once.store(true, SeqCst);
    }
}
