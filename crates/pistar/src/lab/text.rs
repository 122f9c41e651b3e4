//! The lab's tables and progress.

use std::sync::Mutex;

use crate::terminal::Progress;

/// Aligns rows under a header. The first column is text, and so is a last one whose heading is empty.
pub fn table(header: &[impl ToString], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header: Vec<String> = header.iter().map(ToString::to_string).collect();
    let rows: Vec<Vec<String>> = [header.clone()].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let cell = |(column, text): (usize, &String)| match width(column) {
        width if column == 0 || header[column].is_empty() => format!("{text:<width$}"),
        width => format!("{text:>width$}"),
    };
    let line = |row: &Vec<String>| {
        row.iter().enumerate().map(cell).collect::<Vec<_>>().join("   ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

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
