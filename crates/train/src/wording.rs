//! Numbers as messages write them.

use std::fmt::Display;

use bytesize::ByteSize;

/// "1 pair", or "2 pairs".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// To three decimals, with no sign on a rounding error.
pub fn decimal(value: f64) -> String {
    format!("{:.3}", if value.abs() < 5e-4 { 0.0 } else { value })
}

/// In decimal units, such as "2.34 GB".
pub fn size(bytes: u64) -> impl Display {
    format!("{:.2}", ByteSize(bytes).display().si())
}
