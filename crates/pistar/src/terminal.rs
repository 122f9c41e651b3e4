//! Data goes to stdout, and everything for people to stderr.

use std::fmt::{Display, Write as _};
use std::io::{self, ErrorKind, IsTerminal, Write as _};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use indicatif::{FormattedDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::ranks;

/// How often progress is reported where no bar can be drawn.
const PLAIN_LINE_INTERVAL: Duration = Duration::from_secs(10);
const LABEL_WIDTH: usize = 10;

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
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Writes texts one after another, with those that are marked in colour, or failing that between « and ».
pub fn print_highlighted(runs: &[(String, bool)]) -> Result<()> {
    let (open, close) = if has_colour() { ("\x1b[30;42m", "\x1b[0m") } else { ("«", "»") };
    let written = |(text, is_marked): &(String, bool)| {
        if *is_marked { [open, &escaped(text), close].concat() } else { escaped(text) }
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
    if ranks::follower().is_none() {
        insist(text);
    }
}

/// As `say_inline`, on any rank. Work goes on when nobody is listening.
pub fn insist(text: impl Display) {
    io::stderr().write_all(escaped(&text.to_string()).as_bytes()).ok();
}

pub fn note(label: &str, text: impl Display) {
    say(labelled(label, text));
}

/// A line of a two-column summary.
pub fn labelled(label: &str, text: impl Display) -> String {
    let text = text.to_string().replace('\n', &format!("\n{:LABEL_WIDTH$} ", ""));
    format!("{label:>LABEL_WIDTH$} {text}")
}

/// Models and files can hold control characters that would drive a terminal. The escapes are JSON's, so
/// a line of JSON keeps its meaning.
fn escaped(text: &str) -> String {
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

/// "1 pair", or "2 pairs".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A path as one word of a command that the user may paste into a shell.
pub fn shell_word(path: &Path) -> String {
    // Only a NUL can't be quoted, and no file's name has one.
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}

/// To three decimals, with no sign on a rounding error.
pub fn decimal(value: f64) -> String {
    format!("{:.3}", if value.abs() < 5e-4 { 0.0 } else { value })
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
        if ranks::follower().is_some() {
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
        self.bar.finish_and_clear();
        self.print_line(format_args!("in {}", FormattedDuration(self.bar.elapsed())));
    }

    fn print_line(&self, time: impl Display) {
        let (done, total) = (self.bar.position(), self.bar.length().unwrap_or(0));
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
