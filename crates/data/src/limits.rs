//! Limits on the size of input, which keep a damaged file from using up the memory.

/// Some four million tokens.
pub(crate) const MOST_ROW_BYTES: usize = 16 << 20;

/// How many times its size a packed file may unpack to. Text packs about fourfold, and rows that repeat a long
/// prompt some fifty times.
pub(crate) const MOST_GROWTH: u64 = 200;
