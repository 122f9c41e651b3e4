//! Data goes to stdout, and everything for people to stderr.

use std::fmt::{Display, Write as _};
use std::io::{self, ErrorKind, Write as _};
use std::path::Path;
use std::time::{Duration, Instant};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Color, Style};
use anyhow::{Result, anyhow};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{FormattedDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};
use pistar_train::spelling::respell;

use crate::launcher;

/// How often progress is reported where no bar can be drawn.
const PLAIN_LINE_INTERVAL: Duration = Duration::from_secs(10);
const LABEL_WIDTH: usize = 10;
const HIGHLIGHT: Style = AnsiColor::Black.on_default().bg_color(Some(Color::Ansi(AnsiColor::Green)));

/// Whoever was reading stdout has stopped, as `head` does. That ends a command, and is no failure.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub struct ClosedPipe;

/// Writes to stdout at once.
pub fn print(text: impl Display) -> Result<()> {
    print_raw(&escaped(&text.to_string()))
}

/// Whether stdout is a terminal whose user hasn't turned colour off.
pub fn has_colour() -> bool {
    AutoStream::choice(&io::stdout()) != ColorChoice::Never
}

/// Writes texts one after another, with those that are marked in colour, or failing that between « and ».
pub fn print_highlighted(runs: &[(String, bool)]) -> Result<()> {
    let in_colour = has_colour();
    let written = |(text, is_marked): &(String, bool)| match (is_marked, in_colour) {
        (false, _) => escaped(text),
        (true, true) => format!("{HIGHLIGHT}{}{HIGHLIGHT:#}", escaped(text)),
        (true, false) => format!("«{}»", escaped(text)),
    };
    print_raw(&String::from_iter(runs.iter().map(written)))
}

fn print_raw(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    written.map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => anyhow!("can't write to stdout: {error}"),
    })
}

pub fn print_line(text: impl Display) -> Result<()> {
    print(format_args!("{text}\n"))
}

/// Writes a line to stderr.
pub fn say(text: impl Display) {
    say_inline(format_args!("{text}\n"));
}

/// Writes to stderr and stays on the line. Of several ranks, only the first does.
pub fn say_inline(text: impl Display) {
    if launcher::follower().is_none() {
        say_on_any_rank(text);
    }
}

/// As `say_inline`, on any rank. Work goes on when nobody is listening.
pub fn say_on_any_rank(text: impl Display) {
    io::stderr().write_all(escaped(&text.to_string()).as_bytes()).ok();
}

pub fn note(label: &str, text: impl Display) {
    say(labelled(label, with_flags(text)));
}

/// A message from the core, with the settings that it names spelt as flags.
pub fn with_flags(message: impl Display) -> String {
    respell(&message.to_string(), |name, value| {
        let value = value.map(|value| format!(" {value}")).unwrap_or_default();
        format!("--{}{value}", name.replace('_', "-"))
    })
}

/// A line of a two-column summary.
pub fn labelled(label: &str, text: impl Display) -> String {
    let text = text.to_string().replace('\n', &format!("\n{:LABEL_WIDTH$} ", ""));
    format!("{label:>LABEL_WIDTH$} {text}")
}

/// Models and files can hold control characters that would drive a terminal. The escapes are JSON's, so
/// a line of JSON keeps its meaning.
pub fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            write!(safe, "\\u{:04x}", u32::from(character)).ok();
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Aligns rows under a header. The first column is text, and so is a last one whose heading is empty.
pub fn table(header: &[impl ToString], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header: Vec<String> = header.iter().map(ToString::to_string).collect();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(&header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        let is_text = index == 0 || header[index].is_empty();
        column.set_cell_alignment(if is_text { CellAlignment::Left } else { CellAlignment::Right });
        column.set_padding((if index == 0 { 0 } else { 3 }, 0));
    }
    table.trim_fmt()
}

/// A path as one word of a command that the user may paste into a shell.
pub fn shell_word(path: &Path) -> String {
    // Only a NUL can't be quoted, and no file's name has one.
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}

/// A bar with the time left, or a plain line every so often where stderr is no terminal.
pub struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    /// `unit` names what is counted.
    pub fn new(unit: &str, total: u64) -> Self {
        let template = "{prefix:>10} {pos}/{len} {bar:12} {elapsed}, {eta} left  {wide_msg}";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(total).with_style(style).with_prefix(unit.to_owned());
        if launcher::follower().is_some() {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        bar.tick();
        Self { bar, last_line: Instant::now() }
    }

    /// For work that was begun earlier.
    pub fn starting_at(self, done: u64) -> Self {
        self.bar.set_position(done);
        self.bar.reset_eta();
        self
    }

    pub fn advance_to(&mut self, done: u64, message: impl Display) {
        self.bar.set_message(message.to_string());
        self.bar.set_position(done);
        if self.bar.is_hidden() && self.last_line.elapsed() >= PLAIN_LINE_INTERVAL {
            self.print_line(format_args!("{} left", FormattedDuration(self.bar.eta())));
            self.last_line = Instant::now();
        }
    }

    /// Runs something that prints, with the bar out of its way.
    pub fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }

    /// Leaves one line in the bar's place.
    pub fn finish(self) {
        // Finishing moves the bar to its end, where work that was cut short has not got.
        let done = self.bar.position();
        self.bar.finish_and_clear();
        self.bar.set_position(done);
        self.print_line(format_args!("in {}", FormattedDuration(self.bar.elapsed())));
    }

    fn print_line(&self, time: impl Display) {
        let done = self.bar.position();
        let total = self.bar.length().unwrap_or(0);
        note(&self.bar.prefix(), format!("{done}/{total}  {time}  {}", self.bar.message()).trim_end());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_are_escaped_and_other_text_is_not() {
        assert_eq!(super::escaped("a\u{1b}[2J\r\u{9b}é\n\t\\"), "a\\u001b[2J\\u000d\\u009bé\n\t\\");
    }
}
