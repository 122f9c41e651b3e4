//! Cutting a dimension up.

use std::ops::Range;

/// `0..length` in consecutive ranges of at most `size`.
pub fn parts(length: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length).step_by(size.max(1)).map(move |start| start..length.min(start + size))
}
