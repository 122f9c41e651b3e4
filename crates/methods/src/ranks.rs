use std::ops::Range;

use crate::Result;

/// The processes that share a run. Every whole-step statistic goes through here.
pub trait Ranks {
    /// Replaces each value with its sum over all ranks.
    fn sum(&self, values: &mut [f64]) -> Result<()>;

    /// The part of a step's rows that this rank works on.
    fn share(&self, rows: usize) -> Range<usize>;
}

/// A run in one process.
pub struct Solo;

impl Ranks for Solo {
    fn sum(&self, _: &mut [f64]) -> Result<()> {
        Ok(())
    }

    fn share(&self, rows: usize) -> Range<usize> {
        0..rows
    }
}
