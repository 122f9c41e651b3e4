//! What a way of multiplying must provide. The rest of a product, its slabs and its threads, is the same for all.

use super::tile::Panels;
use crate::cpu::Cpu;
use crate::cpu::view::{Target, View, Write};
use crate::{DType, Result};

/// Operands are float32 or bfloat16, and have contiguous rows or columns.
pub(super) trait Kernel {
    /// The type that factors are rounded to.
    const PRECISION: DType;

    /// The rows of a panel that so many terms of a sum take.
    fn packed_depth(terms: usize) -> usize;

    /// Packs part of a right operand on this thread.
    fn pack_right(cpu: &Cpu, right: View, panels: &mut [f32]) -> Result<()>;

    /// Multiplies some rows by a slab on this thread, first copying them if they can't be read well where they lie.
    fn multiply_rows(cpu: &Cpu, left: View, right: Panels, target: Target, write: Write) -> Result<()>;
}
