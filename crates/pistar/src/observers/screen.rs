//! Where a run's story is shown.

use std::fmt::Display;

use crate::terminal::labelled;

/// A terminal, or whatever else the client has.
pub trait Screen: Send {
    /// A whole line, which is to go above any progress that is being shown.
    fn line(&mut self, text: &str);

    /// A message with the settings that it names spelt as this screen's reader writes them.
    fn spell(&self, message: &str) -> String;

    /// The first call after an end begins a new count.
    fn progress(&mut self, unit: &str, done: u64, total: u64, text: &str);

    /// Leaves a line in its place.
    fn end_progress(&mut self);

    /// In bytes.
    fn download(&mut self, file: &str, done: u64, total: u64);

    /// Comes after each file.
    fn end_download(&mut self);

    /// A line of the two-column summary.
    fn note(&mut self, label: &str, message: impl Display) {
        self.line(&labelled(label, self.spell(&message.to_string())));
    }
}
