//! The part of a split that `[100:200]` or `[:90%]` means, as the `datasets` library has it.

use std::ops::Range;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Slice {
    /// A negative bound counts from the end.
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub unit: Unit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Unit {
    #[default]
    Rows,
    /// Rounded to the nearest row, and to the even one from halfway.
    Percent,
    /// Each is the same whole number of rows, so up to 99 rows are in none: `(pct1_dropremainder)`.
    EqualPercent,
}

impl Slice {
    pub fn is_whole(self) -> bool {
        self.start.is_none() && self.end.is_none()
    }

    /// The rows that it means, where that doesn't depend on how many there are.
    pub fn fixed_range(self) -> Option<Range<usize>> {
        let start = usize::try_from(self.start.unwrap_or(0)).ok()?;
        let end = self.end.map_or(Some(usize::MAX), |end| usize::try_from(end).ok())?;
        (self.unit == Unit::Rows).then_some(start..end)
    }

    pub fn range(self, rows: usize) -> Range<usize> {
        let index = |bound: i64| {
            let bound = match self.unit {
                Unit::Rows => bound,
                Unit::Percent => ((bound * rows as i64) as f64 / 100.0).round_ties_even() as i64,
                Unit::EqualPercent => bound * (rows as i64 / 100),
            };
            let size = bound.unsigned_abs() as usize;
            if bound < 0 { rows.saturating_sub(size) } else { rows.min(size) }
        };
        self.start.map_or(0, index)..self.end.map_or(rows, index)
    }
}
