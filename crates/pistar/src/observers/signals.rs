//! SIGINT, SIGTERM and SIGHUP. While a run trains, the first asks it to stop after its step, and a further SIGINT or
//! SIGTERM ends the process.
//!
//! Only the command uses this: a program that uses the library keeps its own handlers.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{io, thread};

use pistar_train::events::{Event, Observers, Requests};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::terminal::{note, say};

static ENDS_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));
/// A terminal that closes may send SIGHUP twice, so a second one must not cut the checkpoint short.
static HANG_UP_ENDS_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));
/// The signal's number, or 0.
static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub fn install() {
    if let Err(cause) = register() {
        note("warning", format_args!("a signal will end this run without a checkpoint: {cause}"));
    }
}

fn register() -> io::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, ENDS_AT_ONCE.clone())?;
        flag::register(signal, ENDS_AT_ONCE.clone())?;
        flag::register_usize(signal, RECEIVED.clone(), signal as usize)?;
    }
    #[cfg(unix)]
    register_for_unix()?;

    thread::spawn(|| {
        while !has_come() {
            thread::sleep(Duration::from_millis(100));
        }
        say("\nStopping after this step, with a checkpoint. Another signal stops at once.");
    });
    Ok(())
}

#[cfg(unix)]
fn register_for_unix() -> io::Result<()> {
    use signal_hook::consts::{SIGHUP, SIGXFSZ};

    // A limit on the size of files then gives an error, as a full disk does.
    flag::register(SIGXFSZ, Arc::<AtomicBool>::default())?;

    // Under nohup the signal is ignored, and must stay so. Asking the system takes unsafe code, but a child inherits
    // the setting, and shows it by surviving the signal.
    let child = std::process::Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).output();
    if child.is_ok_and(|child| !child.status.success()) {
        flag::register_conditional_default(SIGHUP, HANG_UP_ENDS_AT_ONCE.clone())?;
        flag::register_usize(SIGHUP, RECEIVED.clone(), SIGHUP as usize)?;
    }
    Ok(())
}

fn has_come() -> bool {
    RECEIVED.load(SeqCst) != 0
}

/// A shell's code for a process that the signal ended, so that a script doesn't take a stopped run for finished.
pub fn exit_code() -> u8 {
    // The signal may have come to another rank only.
    let signal = if has_come() { RECEIVED.load(SeqCst) as u8 } else { SIGTERM as u8 };
    128 + signal
}

/// For as long as this lives, the first signal doesn't end the process.
pub struct Held(());

/// Turns the first signal into a request to stop the run that `observers` follow.
pub fn hold(observers: &Observers) -> Held {
    ENDS_AT_ONCE.store(has_come(), SeqCst);
    HANG_UP_ENDS_AT_ONCE.store(false, SeqCst);
    observers.add(|_: &Event, requests: &mut Requests| {
        requests.stop |= has_come();
        Ok(())
    });
    Held(())
}

impl Drop for Held {
    fn drop(&mut self) {
        ENDS_AT_ONCE.store(true, SeqCst);
        HANG_UP_ENDS_AT_ONCE.store(true, SeqCst);
    }
}
