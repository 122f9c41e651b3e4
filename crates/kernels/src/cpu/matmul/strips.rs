//! Products by a large bfloat16 weight, where a few hundred tokens can't pay for packing it into a shared slab. Each
//! thread packs a strip of it into its own L2, multiplies all rows by that, and fetches its next strip meanwhile.
//! The sums are those that slabs of the same depth give, so the choice between the two changes no byte.

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::bfloat16::Bfloat16;
use super::kernel::Kernel;
use super::parts::parts;
use super::tile::{Panels, TILE_ROWS};
use crate::cpu::Cpu;
use crate::cpu::buffer::narrow_all;
use crate::cpu::prefetch::spread_stride;
use crate::cpu::view::{Elements, Layout, Target, View, Write};
use crate::{Result, Shape};

const COLUMNS: usize = 128;
const FEWEST_FOR_A_THREAD: usize = 4;

pub(super) fn suit([left, right]: [View; 2]) -> bool {
    matches!((left.elements, right.elements), (Elements::F32(_), Elements::Bf16(_)))
        && left.layout.column_stride == 1
        && right.layout.columns >= FEWEST_FOR_A_THREAD * COLUMNS * rayon::current_num_threads()
}

pub(super) fn multiply(
    cpu: &Cpu,
    [left, right]: [View; 2],
    strip_depth: usize,
    target: Target,
    write: Write,
) -> Result<()> {
    let Layout { rows, columns: depth, .. } = left.layout;
    let columns = right.layout.columns;
    let stride = 2 * spread_stride(Bfloat16::packed_depth(depth));
    let mut narrow = cpu.arena.take(rows * stride / 2)?;
    let Elements::F32(values) = left.elements else { panic!("activations are float32") };
    bytemuck::cast_slice_mut(&mut narrow).par_chunks_mut(stride).enumerate().for_each(|(row, target)| {
        narrow_all(cpu.isa, &values[left.layout.index(row, 0)..][..depth], target);
    });
    let left = View::new(Elements::Bf16(bytemuck::cast_slice(&narrow)), Shape::new(rows, stride));

    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(COLUMNS, Ordering::Relaxed)).filter(|&first| first < columns);
    let strip = |first_term: usize, first: usize| {
        right.part(first_term..depth.min(first_term + strip_depth), first..columns.min(first + COLUMNS))
    };
    (0..rayon::current_num_threads()).into_par_iter().try_for_each(|_| {
        let mut packed = cpu.arena.take(Bfloat16::packed_depth(strip_depth) * COLUMNS)?;
        let mut own = take();
        while let Some(first) = own {
            for terms in parts(depth, strip_depth) {
                let part = strip(terms.start, first);
                Bfloat16::pack_right(cpu, part, &mut packed)?;
                let panels = Panels { values: &packed, depth: Bfloat16::packed_depth(terms.len()) };
                let write = if terms.start == 0 { write } else { Write::Add };
                let coming = if terms.end < depth {
                    Some(strip(terms.end, first))
                } else {
                    own = take();
                    own.map(|first| strip(0, first))
                };
                for (tile, own_rows) in parts(rows, TILE_ROWS).enumerate() {
                    if let Some(coming) = coming {
                        coming.prefetch_share(tile, rows.div_ceil(TILE_ROWS));
                    }
                    // SAFETY: each strip's columns are taken once, and this function holds the target's only borrow.
                    let target =
                        unsafe { target.shared_part(own_rows.clone(), first..first + part.layout.columns) };
                    Bfloat16::multiply_rows(cpu, left.part(own_rows, terms.clone()), panels, target, write)?;
                }
            }
        }
        Ok(())
    })
}
