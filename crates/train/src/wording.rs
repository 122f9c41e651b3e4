//! Numbers and settings as messages write them.

use std::fmt::Display;

use bytesize::ByteSize;
use regex::{Captures, Regex};

/// "1 pair", or "2 pairs".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// To three decimals, with no sign on a rounding error.
pub fn decimal(value: f64) -> String {
    format!("{:.3}", if value.abs() < 5e-4 { 0.0 } else { value })
}

/// The nearest number with two significant digits.
pub fn rounded(value: f64) -> f64 {
    format!("{value:.1e}").parse().unwrap_or(value)
}

/// To two significant digits, such as "0.52" or "3.1e-5".
pub fn two_digits(value: f64) -> String {
    let value = rounded(value);
    if value != 0.0 && value.abs() < 1e-3 { format!("{value:e}") } else { value.to_string() }
}

/// In decimal units, such as "2.34 GB".
pub fn size(bytes: u64) -> impl Display {
    format!("{:.2}", ByteSize(bytes).display().si())
}

/// Replaces each `[[name]]` or `[[name=value]]` for which `spell` has a text.
pub(crate) fn replace_mentions(
    message: &str,
    spell: impl Fn(&str, Option<&str>) -> Option<String>,
) -> String {
    let mention = Regex::new(r"\[\[([a-z_0-9]+)(?:=([^\]]*))?\]\]").expect("the pattern is valid");
    let replacement = |found: &Captures| {
        spell(&found[1], found.get(2).map(|value| value.as_str())).unwrap_or_else(|| found[0].to_owned())
    };
    mention.replace_all(message, replacement).into_owned()
}

/// A setting as a config file has it.
pub(crate) fn as_key(name: &str, value: Option<&str>) -> String {
    match value {
        Some(value) => format!("`{name}: {value}`"),
        None => format!("`{name}`"),
    }
}

/// A message for a file, whose readers know settings by their keys.
pub fn with_keys(message: impl std::fmt::Display) -> String {
    replace_mentions(&message.to_string(), |name, value| Some(as_key(name, value)))
}
