//! Matrix products. One kernel serves training, decoding and attention, from float32 or bfloat16.
//!
//! The right operand is packed into panels, a slab at a time. The left one is read where it lies if it is
//! float32 with contiguous rows. Threads split the result's rows, so their number changes no sum's order.

mod dot;
mod pack;
mod tile;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
pub(super) use tile::Panels;
use tile::{DEEPEST, DEPTH, Left, TILE_ROWS, WIDENED_STRIDE};

use super::Cpu;
use super::buffer::TASK_ELEMENTS;
use super::simd::Isa;
use super::view::{Elements, Target, View, Write};
use crate::{Result, Shape};

/// The floats of the right operand that are packed at once. They should stay in L3.
const SLAB_FLOATS: usize = 1 << 20;
/// With no more columns than this, a product is bound by reading the left operand, best done in order.
const NARROW: usize = 32;
const MOST_ROWS_IN_A_TASK: usize = 16 * TILE_ROWS;
/// Fewer multiplications than this are not worth sharing between threads.
const SHARED_WORK: usize = 1 << 20;

/// `target = left · right`, or `+=`, on all threads.
pub(super) fn multiply(cpu: &Cpu, left: View, right: View, mut target: Target, write: Write) -> Result<()> {
    let rows = left.layout.rows;
    let depth = left.layout.columns;
    let columns = right.layout.columns;
    assert!(depth > 0 && depth == right.layout.rows);
    assert!(rows == target.layout.rows && columns == target.layout.columns);
    if columns <= dot::MOST_COLUMNS && left.layout.column_stride == 1 && right.layout.row_stride == 1 {
        let mut arranged = cpu.arena.take(depth * columns)?;
        dot::arrange(cpu.isa, left.elements, right, &mut arranged);
        return share_rows(left, target, |left, target| {
            dot::multiply(cpu.isa, left, &arranged, target, write);
            Ok(())
        });
    }

    let width = tile::panel_columns(cpu.isa);
    let slab_depth = even_part(depth, if columns <= NARROW { DEEPEST } else { DEPTH });
    let slab_columns = even_part(columns, SLAB_FLOATS / slab_depth).next_multiple_of(width);
    let mut slab = cpu.arena.take(slab_depth * slab_columns)?;

    for columns in parts(columns, slab_columns) {
        for terms in parts(depth, slab_depth) {
            let panels = pack_in_parallel(cpu.isa, right.part(terms.clone(), columns.clone()), &mut slab);
            let write = if terms.start == 0 { write } else { Write::Add };
            let left = left.part(0..rows, terms);
            let target = target.part(0..rows, columns.clone());
            share_rows(left, target, |left, target| multiply_rows(cpu, left, panels, target, write))?;
        }
    }
    Ok(())
}

/// The floats that `pack` needs for a matrix of this shape.
pub(super) fn packed_length(isa: Isa, shape: Shape) -> usize {
    shape.rows * shape.columns.next_multiple_of(tile::panel_columns(isa))
}

/// Packs a right operand on this thread.
pub(super) fn pack<'a>(isa: Isa, right: View, storage: &'a mut [f32]) -> Panels<'a> {
    pack::pack_right(isa, right, storage);
    Panels { values: storage, depth: right.layout.rows }
}

/// `target = left · right`, or `+=`, on this thread, for a float32 `left` that fits in the cache. Only as
/// many of the panels' rows and columns are used as `left` and `target` call for.
pub(super) fn multiply_small(isa: Isa, left: View, right: Panels, target: Target, write: Write) {
    tile::multiply_tiles(isa, Left::in_place(left), right, target, write);
}

/// `0..length` in consecutive ranges of at most `size`.
pub(super) fn parts(length: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length).step_by(size.max(1)).map(move |start| start..length.min(start + size))
}

/// The size that cuts `length` into equal parts of at most `most`.
fn even_part(length: usize, most: usize) -> usize {
    length.div_ceil(length.div_ceil(most).max(1))
}

fn pack_in_parallel<'a>(isa: Isa, right: View, storage: &'a mut [f32]) -> Panels<'a> {
    let depth = right.layout.rows;
    let columns = right.layout.columns;
    let width = tile::panel_columns(isa);
    let share = columns.div_ceil(2 * rayon::current_num_threads());
    let task_columns = share.max(TASK_ELEMENTS / depth).next_multiple_of(width);
    let storage = &mut storage[..depth * columns.next_multiple_of(width)];
    storage.par_chunks_mut(depth * task_columns).enumerate().for_each(|(task, panels)| {
        let first = task * task_columns;
        pack::pack_right(isa, right.part(0..depth, first..columns.min(first + task_columns)), panels);
    });
    Panels { values: storage, depth }
}

/// Multiplies some rows by a slab, first copying them if the tile kernel can't read them well where they lie.
fn multiply_rows(cpu: &Cpu, left: View, right: Panels, mut target: Target, write: Write) -> Result<()> {
    let isa = cpu.isa;
    let rows = left.layout.rows;
    let depth = left.layout.columns;
    match (left.elements, left.layout.column_stride == 1) {
        (Elements::F32(_), true) => multiply_small(isa, left, right, target, write),
        (Elements::Bf16(_), true) => {
            let mut copy = cpu.arena.take(TILE_ROWS * WIDENED_STRIDE)?;
            for rows in parts(rows, TILE_ROWS) {
                pack::widen_rows(isa, left.part(rows.clone(), 0..depth), &mut copy);
                let wide = Left::widened(&copy, rows.len(), depth, left.address_of_row(rows.end));
                let columns = target.layout.columns;
                tile::multiply_tiles(isa, wide, right, target.part(rows, 0..columns), write);
            }
        }
        (_, false) => {
            let mut copy = cpu.arena.take(rows.next_multiple_of(TILE_ROWS) * depth)?;
            pack::pack_left(isa, left.transposed(), &mut copy);
            tile::multiply_tiles(isa, Left::packed(&copy, rows, depth), right, target, write);
        }
    }
    Ok(())
}

/// Calls `task` with runs of the rows of `left` and `target`, on as many threads as the product is worth.
fn share_rows(left: View, target: Target, task: impl Fn(View, Target) -> Result<()> + Sync) -> Result<()> {
    let rows = left.layout.rows;
    let depth = left.layout.columns;
    let columns = target.layout.columns;
    let threads = (rows * depth * columns.max(NARROW) / SHARED_WORK).clamp(1, rayon::current_num_threads());
    let queue = RowQueue { next: AtomicUsize::new(0), rows, threads };
    (0..threads).into_par_iter().try_for_each(|_| {
        while let Some(rows) = queue.take() {
            // SAFETY: the queue hands each row out once, and this function holds the target's only borrow.
            task(left.part(rows.clone(), 0..depth), unsafe { target.shared_part(rows, 0..columns) })?;
        }
        Ok(())
    })
}

/// Hands out rows in runs that shrink towards the end, so that threads finish together.
struct RowQueue {
    next: AtomicUsize,
    rows: usize,
    threads: usize,
}

impl RowQueue {
    fn take(&self) -> Option<Range<usize>> {
        let end = |start: usize| {
            let share = ((self.rows - start) / (2 * self.threads - 1)).next_multiple_of(TILE_ROWS);
            self.rows.min(start + share.clamp(2 * TILE_ROWS, MOST_ROWS_IN_A_TASK))
        };
        let advance = |start| (start < self.rows).then(|| end(start));
        self.next
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance)
            .ok()
            .map(|start| start..end(start))
    }
}
