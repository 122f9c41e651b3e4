//! What `--profile` prints.

use anyhow::Result;
use pistar_kernels::profile;
use pistar_train::session::Session;

use crate::terminal::{note, say};

/// Says where the session's time has gone, if it keeps a profile.
pub fn show(session: &Session) -> Result<()> {
    if let Some(profile) = &session.profile {
        // Measuring the peak speed takes memory of its own.
        let memory = session.memory_use();
        print_profile(&profile.entries(), session.peak_flops()?);
        if let Some(profile::MemoryUse { most_in_buffers, held }) = memory {
            let [buffers, held] = [most_in_buffers, held].map(|bytes| bytes.div_ceil(1_000_000));
            note(
                "memory",
                format_args!("at most {buffers} MB in buffers, of {held} MB taken from the driver"),
            );
        }
    }
    Ok(())
}

fn print_profile(entries: &[profile::Entry], peak_flops: f64) {
    for (label, kind) in [("phases", profile::Kind::Phase), ("kernels", profile::Kind::Kernel)] {
        let mut entries = entries.iter().filter(|entry| entry.kind == kind).peekable();
        if entries.peek().is_some() {
            say("");
            note(label, format_args!("{:28} {:>9} {:>9} {:>9}", "", "seconds", "calls", "GFLOP/s"));
        }
        for entry in entries {
            let rate = entry.flops as f64 / entry.seconds / 1e9;
            let rate = if entry.flops > 0 { format!("{rate:.1}") } else { String::new() };
            note("", format_args!("{:28} {:9.3} {:9} {rate:>9}", entry.name, entry.seconds, entry.calls));
        }
    }

    let is_work = |entry: &&profile::Entry| {
        entry.kind == profile::Kind::Phase && !["load", "save"].contains(&entry.name)
    };
    let seconds: f64 = entries.iter().filter(is_work).map(|entry| entry.seconds).sum();
    let flops: u64 = entries.iter().map(|entry| entry.flops).sum();
    if flops > 0 {
        let rate = flops as f64 / seconds / 1e9;
        let peak = peak_flops / 1e9;
        say("");
        note(
            "overall",
            format_args!(
                "{rate:.1} GFLOP/s in linear layers over all work, {:.0}% of float32's peak of {peak:.1}",
                100.0 * rate / peak
            ),
        );
    }
}
