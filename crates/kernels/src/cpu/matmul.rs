//! Matrix products. One tile kernel serves training, decoding and attention, in float32 or bfloat16.
//!
//! The right operand is packed into panels, a slab at a time. The left one is read where it lies if it has the
//! kernel's type and contiguous rows. Threads split the result, so their number changes no sum's order.

mod bfloat16;
mod dot;
mod float32;
mod kernel;
mod pack;
mod parts;
mod strips;
mod thin;
mod tile;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use bfloat16::Bfloat16;
use float32::Float32;
use kernel::Kernel;
pub(super) use parts::parts;
use rayon::prelude::*;
pub(super) use tile::Panels;
use tile::{DEEPEST, Left, TILE_ROWS};

use super::buffer::{Buffer, TASK_ELEMENTS};
use super::prefetch::{LINE, prefetch_all, spread_stride};
use super::rows::add_row;
use super::simd::Isa;
use super::view::{Elements, Layout, Target, View, Write};
use super::{Cpu, quantised};
use crate::{DType, Result, Shape};

/// The floats of the right operand that are packed at once. They should stay in L3.
const SLAB_FLOATS: usize = 1 << 20;
/// With no more columns than this, a product is bound by reading the left operand, best done in order.
const NARROW: usize = 32;
const MOST_ROWS_IN_A_TASK: usize = 16 * TILE_ROWS;
/// Fewer multiplications than this are not worth sharing between threads.
const SHARED_WORK: usize = 1 << 20;
/// The columns of an NF4 operand that are widened and packed at once. They should stay in L2.
const WIDENED_COLUMNS: usize = 128;
/// A task's part of a result's row is too short for the processor to fetch the next by itself.
const ROWS_AHEAD: usize = 6;
/// The columns of a thin product that a thread works on at once. Their sums should stay in L1.
const THIN_COLUMNS: usize = 512;

/// `target = left · right`, or `+=`, on all threads, with the factors rounded to `precision`.
pub(super) fn multiply(
    cpu: &Cpu,
    precision: DType,
    [left, right]: [View; 2],
    target: Target,
    write: Write,
) -> Result<()> {
    let depth = left.layout.columns;
    let columns = right.layout.columns;
    assert!(depth > 0 && depth == right.layout.rows);
    assert!(left.layout.rows == target.layout.rows && columns == target.layout.columns);
    let is_rounded = precision == DType::F32 || !matches!(left.elements, Elements::F32(_));
    if columns <= dot::MOST_COLUMNS
        && left.layout.column_stride == 1
        && right.layout.row_stride == 1
        && is_rounded
    {
        let mut arranged = cpu.arena.take(depth * columns)?;
        dot::arrange(cpu.isa, left.elements, right, precision, &mut arranged);
        return share_rows(left, target, |left, target| {
            match left.elements {
                Elements::Nf4(..) => quantised::multiply(cpu.isa, precision, left, &arranged, target, write),
                _ => dot::multiply(cpu.isa, left, &arranged, target, write),
            }
            Ok(())
        });
    }
    let is_transposed = target.layout.column_stride != 1;
    match precision {
        DType::F32 if is_transposed => multiply_transposed::<Float32>(cpu, [left, right], target, write),
        DType::F32 => multiply_by_slabs::<Float32>(cpu, [left, right], target, write),
        _ if is_transposed => multiply_transposed::<Bfloat16>(cpu, [left, right], target, write),
        _ => multiply_by_slabs::<Bfloat16>(cpu, [left, right], target, write),
    }
}

/// For a target with contiguous columns, and a `right` that is small enough to pack whole. That is how a weight is
/// multiplied where it lies. A task's sums stay in its cache until they are whole, and are transposed once.
fn multiply_transposed<K: Kernel>(
    cpu: &Cpu,
    [left, right]: [View; 2],
    target: Target,
    write: Write,
) -> Result<()> {
    let depth = left.layout.columns;
    let columns = right.layout.columns;
    let slab_depth = slab_depth::<K>(depth, if columns <= NARROW { DEEPEST } else { K::DEPTH_IN_PLACE });
    let slab_floats = K::packed_depth(slab_depth) * columns.next_multiple_of(tile::panel_columns(cpu.isa));
    let mut storage = cpu.arena.take(depth.div_ceil(slab_depth) * slab_floats)?;
    let mut slabs = Vec::new();
    for (terms, slab) in parts(depth, slab_depth).zip(storage.chunks_mut(slab_floats)) {
        slabs.push((pack_in_parallel::<K>(cpu, right.part(terms.clone(), 0..columns), slab)?, terms));
    }
    share_rows(left, target, |left, target| {
        let rows = left.layout.rows;
        let shape = Shape::new(rows, spread_stride(columns));
        let padded = columns.next_multiple_of(LINE.min(tile::panel_columns(cpu.isa)));
        let mut sums = cpu.arena.take(shape.elements())?;
        for (panels, terms) in &slabs {
            let write = if terms.start == 0 { Write::Replace } else { Write::Add };
            let mut sums = Target::new(&mut sums, shape);
            with_readable_rows(
                cpu,
                left.part(0..rows, terms.clone()),
                sums.part(0..rows, 0..padded),
                |left, sums| K::multiply_rows(cpu, left, *panels, sums, write),
            )?;
        }
        write_sums(cpu, View::of(&sums, shape).part(0..rows, 0..columns), target, write)
    })
}

/// From contiguous rows to a target of either orientation.
fn write_sums(cpu: &Cpu, sums: View, mut target: Target, write: Write) -> Result<()> {
    let Layout { rows, columns, .. } = sums.layout;
    if target.layout.column_stride != 1 {
        let mut turned = cpu.arena.take(rows * columns)?;
        pack::copy_transposed(cpu.isa, sums, &mut turned);
        return write_sums(cpu, View::of(&turned, Shape::new(columns, rows)), target.transposed(), write);
    }
    let Elements::F32(values) = sums.elements else { panic!("sums are float32") };
    for row in 0..rows {
        if row + ROWS_AHEAD < rows {
            prefetch_all(target.row(row + ROWS_AHEAD));
        }
        let sums = &values[sums.layout.index(row, 0)..][..columns];
        match write {
            Write::Replace => target.row_mut(row).copy_from_slice(sums),
            Write::Add => add_row(cpu.isa, sums, target.row_mut(row)),
        }
    }
    Ok(())
}

/// The terms in each of the equal parts, of at most so many words, that a sum is cut into.
fn slab_depth<K: Kernel>(depth: usize, most_words: usize) -> usize {
    even_part(K::packed_depth(depth), most_words) * size_of::<f32>() / K::PRECISION.bytes()
}

fn multiply_by_slabs<K: Kernel>(
    cpu: &Cpu,
    [left, right]: [View; 2],
    mut target: Target,
    write: Write,
) -> Result<()> {
    let rows = left.layout.rows;
    let depth = left.layout.columns;
    let columns = right.layout.columns;
    let slab_depth = slab_depth::<K>(depth, if columns <= NARROW { DEEPEST } else { K::DEPTH });
    let slab_words = K::packed_depth(slab_depth);
    if K::PRECISION == DType::BF16 && strips::suit([left, right]) {
        return strips::multiply(cpu, [left, right], slab_depth, target, write);
    }
    let slab_columns =
        even_part(columns, SLAB_FLOATS / slab_words).next_multiple_of(tile::panel_columns(cpu.isa));
    let mut slab = cpu.arena.take(slab_words * slab_columns)?;

    for columns in parts(columns, slab_columns) {
        for terms in parts(depth, slab_depth) {
            let panels = pack_in_parallel::<K>(cpu, right.part(terms.clone(), columns.clone()), &mut slab)?;
            let write = if terms.start == 0 { write } else { Write::Add };
            share_rows(left.part(0..rows, terms), target.part(0..rows, columns.clone()), |left, target| {
                with_readable_rows(cpu, left, target, |left, target| {
                    K::multiply_rows(cpu, left, panels, target, write)
                })
            })?;
        }
    }
    Ok(())
}

/// The same in float32, for a `left` of few rows and a `right` of contiguous ones, which is read once and in order.
/// Threads split the columns.
pub(super) fn multiply_thin(cpu: &Cpu, [left, right]: [View; 2], target: Target, write: Write) -> Result<()> {
    let rows = left.layout.rows;
    let left = thin::pack_left(left);
    Vec::from_iter(parts(right.layout.columns, THIN_COLUMNS)).into_par_iter().try_for_each(|columns| {
        let shape = Shape::new(thin::padded_rows(rows), spread_stride(columns.len()));
        let mut sums = cpu.arena.take(shape.elements())?;
        sums.fill(0.0);
        thin::add_product(
            cpu.isa,
            &left,
            right.part(0..right.layout.rows, columns.clone()),
            &mut sums,
            shape.columns,
        );
        let sums = View::of(&sums, shape).part(0..rows, 0..columns.len());
        // SAFETY: each task has its own columns, and this function holds the target's only borrow.
        write_sums(cpu, sums, unsafe { target.shared_part(0..rows, columns) }, write)
    })
}

/// The floats that `pack_small` needs for a matrix of this shape.
pub(super) fn packed_length(isa: Isa, shape: Shape) -> usize {
    shape.rows * shape.columns.next_multiple_of(tile::panel_columns(isa))
}

/// Packs a right operand on this thread.
pub(super) fn pack_small<'a>(isa: Isa, right: View, storage: &'a mut [f32]) -> Panels<'a> {
    pack::pack_right(isa, right, storage);
    Panels { values: storage, depth: right.layout.rows }
}

/// `target = left · right`, or `+=`, on this thread, for a float32 `left` that fits in the cache. Only as
/// many of the panels' rows and columns are used as `left` and `target` call for.
pub(super) fn multiply_small(isa: Isa, left: View, right: Panels, target: Target, write: Write) {
    tile::multiply_tiles(isa, Left::in_place(left), right, target, write);
}

/// The same for a right operand that is used once.
pub(super) fn multiply_alone(
    cpu: &Cpu,
    [left, right]: [View; 2],
    target: Target,
    write: Write,
) -> Result<()> {
    let mut packed =
        cpu.arena.take(packed_length(cpu.isa, Shape::new(right.layout.rows, right.layout.columns)))?;
    multiply_small(cpu.isa, left, pack_small(cpu.isa, right, &mut packed), target, write);
    Ok(())
}

pub(super) fn product_alone(cpu: &Cpu, left: View, right: View) -> Result<Buffer> {
    let mut product = Buffer::new(&cpu.arena, Shape::new(left.layout.rows, right.layout.columns))?;
    multiply_alone(cpu, [left, right], product.target(), Write::Replace)?;
    Ok(product)
}

/// The size that cuts `length` into equal parts of at most `most`.
fn even_part(length: usize, most: usize) -> usize {
    length.div_ceil(length.div_ceil(most).max(1))
}

fn pack_in_parallel<'a, K: Kernel>(cpu: &Cpu, right: View, storage: &'a mut [f32]) -> Result<Panels<'a>> {
    let terms = right.layout.rows;
    let depth = K::packed_depth(terms);
    let columns = right.layout.columns;
    let width = tile::panel_columns(cpu.isa);
    let is_quantised = matches!(right.elements, Elements::Nf4(..));
    let share = columns.div_ceil(2 * rayon::current_num_threads()).max(TASK_ELEMENTS / depth);
    let task_columns = if is_quantised { WIDENED_COLUMNS } else { share.next_multiple_of(width) };
    let storage = &mut storage[..depth * columns.next_multiple_of(width)];
    storage.par_chunks_mut(depth * task_columns).enumerate().try_for_each(|(task, panels)| {
        let first = task * task_columns;
        let part = right.part(0..terms, first..columns.min(first + task_columns));
        if !is_quantised {
            return K::pack_right(cpu, part, panels);
        }
        let mut wide = cpu.arena.take(quantised::widened_length(part))?;
        K::pack_right(cpu, quantised::widened(cpu.isa, part, &mut wide), panels)
    })?;
    Ok(Panels { values: storage, depth })
}

/// Calls `task` with the rows as they are or, if they are NF4, with each tile of them widened.
fn with_readable_rows(
    cpu: &Cpu,
    left: View,
    mut target: Target,
    task: impl Fn(View, Target) -> Result<()>,
) -> Result<()> {
    if !matches!(left.elements, Elements::Nf4(..)) {
        return task(left, target);
    }
    let depth = left.layout.columns;
    let columns = target.layout.columns;
    let mut wide =
        cpu.arena.take(quantised::widened_length(left.part(0..TILE_ROWS.min(left.layout.rows), 0..depth)))?;
    parts(left.layout.rows, TILE_ROWS).try_for_each(|rows| {
        let left = quantised::widened(cpu.isa, left.part(rows.clone(), 0..depth), &mut wide);
        task(left, target.part(rows, 0..columns))
    })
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
