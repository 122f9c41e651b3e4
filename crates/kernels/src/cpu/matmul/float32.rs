//! Products in float32, from operands in float32 or bfloat16.

use super::kernel::Kernel;
use super::pack;
use super::parts::parts;
use super::tile::{Left, Panels, TILE_ROWS, WIDENED_STRIDE, multiply_tiles};
use crate::cpu::Cpu;
use crate::cpu::view::{Elements, Target, View, Write};
use crate::{DType, Result};

pub(super) struct Float32;

impl Kernel for Float32 {
    const PRECISION: DType = DType::F32;
    /// Longer runs are no faster, and round twice as much where the terms share a sign, as in Pythia's output head.
    const DEPTH: usize = 384;

    fn packed_depth(terms: usize) -> usize {
        terms
    }

    fn pack_right(cpu: &Cpu, right: View, panels: &mut [f32]) -> Result<()> {
        pack::pack_right(cpu.isa, right, panels);
        Ok(())
    }

    fn multiply_rows(cpu: &Cpu, left: View, right: Panels, mut target: Target, write: Write) -> Result<()> {
        let isa = cpu.isa;
        let rows = left.layout.rows;
        let depth = left.layout.columns;
        match (left.elements, left.layout.column_stride == 1) {
            (Elements::F32(_), true) => multiply_tiles(isa, Left::in_place(left), right, target, write),
            (_, true) => {
                let mut copy = cpu.arena.take(TILE_ROWS * WIDENED_STRIDE)?;
                for rows in parts(rows, TILE_ROWS) {
                    let tile = left.part(rows.clone(), 0..depth);
                    pack::widen_rows(isa, tile, &mut copy);
                    let wide = Left::widened(&copy, tile);
                    let columns = target.layout.columns;
                    multiply_tiles(isa, wide, right, target.part(rows, 0..columns), write);
                }
            }
            (_, false) => {
                let mut copy = cpu.arena.take(rows.next_multiple_of(TILE_ROWS) * depth)?;
                pack::pack_left(isa, left.transposed(), &mut copy);
                multiply_tiles(isa, Left::packed(&copy, rows, depth), right, target, write);
            }
        }
        Ok(())
    }
}
