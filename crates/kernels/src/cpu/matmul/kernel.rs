//! What a way of multiplying must provide. The rest of a product, its slabs and its threads, is the same for all.

use super::tile::Panels;
use crate::cpu::Cpu;
use crate::cpu::view::{Target, View, Write};
use crate::{DType, Result};

/// Operands are float32 or bfloat16, and have contiguous rows or columns.
pub(super) trait Kernel {
    /// The type that factors are rounded to.
    const PRECISION: DType;
    /// The most words of a sum that are added in one visit to a tile. Six rows of them should stay in L1.
    const DEPTH: usize;
    /// The same where the left operand is a weight that is read from memory, which is faster in long runs.
    const DEPTH_IN_PLACE: usize = Self::DEPTH;

    /// The rows of a panel that so many terms of a sum take.
    fn packed_depth(terms: usize) -> usize;

    /// Packs part of a right operand on this thread.
    fn pack_right(cpu: &Cpu, right: View, panels: &mut [f32]) -> Result<()>;

    /// Multiplies some rows by a slab on this thread, first copying them if they can't be read well where they lie.
    fn multiply_rows(cpu: &Cpu, left: View, right: Panels, target: Target, write: Write) -> Result<()>;
}
