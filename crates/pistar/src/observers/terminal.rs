//! Shows a run on stderr.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pistar_train::events::Observers;
use pistar_train::wording::size;

use super::narrator::Narrator;
use super::screen::Screen;
use crate::launcher;
use crate::terminal::{Progress, note, say, with_flags};

/// Where no bar can be drawn, a download of this size gets a line.
const NOTABLE_BYTES: u64 = 10_000_000;

/// Observers that so far are just the terminal. Of several ranks, only the first has it.
pub fn on_terminal() -> Observers {
    let observers = Observers::default();
    if launcher::follower().is_none() {
        observers.add(Narrator::new(Terminal::default()));
    }
    observers
}

#[derive(Default)]
struct Terminal {
    progress: Option<Progress>,
    download: Option<ProgressBar>,
}

impl Screen for Terminal {
    fn line(&mut self, text: &str) {
        match &self.progress {
            Some(progress) => progress.aside(|| say(text)),
            None => say(text),
        }
    }

    fn spell(&self, message: &str) -> String {
        with_flags(message)
    }

    fn progress(&mut self, unit: &str, done: u64, total: u64, text: &str) {
        self.progress
            .get_or_insert_with(|| Progress::new(unit, total).starting_at(done))
            .advance_to(done, text);
    }

    fn end_progress(&mut self) {
        if let Some(progress) = self.progress.take() {
            progress.finish();
        }
    }

    fn download(&mut self, file: &str, done: u64, total: u64) {
        self.download.get_or_insert_with(|| download_bar(file, total)).set_position(done);
    }

    fn end_download(&mut self) {
        self.download = None;
    }
}

fn download_bar(file: &str, bytes: u64) -> ProgressBar {
    let template = "           {msg} {bar:20} {bytes}/{total_bytes}, {eta} left";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new(bytes).with_style(style).with_message(file.to_owned());
    if bar.is_hidden() && bytes >= NOTABLE_BYTES {
        note("", format_args!("{file}, {}", size(bytes)));
    }
    bar.with_finish(ProgressFinish::AndClear)
}
