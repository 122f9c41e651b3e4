//! Copies of operands in the order that the tile kernel reads them.
//!
//! A matrix is cut into panels of a fixed number of columns. Each panel is stored row by row, and the last
//! is padded with zeros.

use super::tile::{TILE_ROWS, panel_width};
use super::view::{Elements, Layout, View, Widen};
use crate::cpu::simd::vectorized;

/// Rows of a panel that are copied before moving on to the next, so that reads use whole cache lines.
const ROWS_AT_A_TIME: usize = 16;
const STREAMS: usize = 4;

/// The right operand of a product, in panels.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub(super) values: &'a [f32],
    /// The rows that each panel stores, of which a product may use only the first.
    pub(super) depth: usize,
}

vectorized! {
    /// Packs the right operand of a product.
    pub(super) fn pack_right<S>(_simd, source: View, panels: &mut [f32]) {
        pack(source, panel_width::<S>(), panels);
    }
}

vectorized! {
    /// Packs a left operand, given transposed, with a tile's rows as a panel's columns.
    pub(super) fn pack_left<S>(_simd, transposed: View, panels: &mut [f32]) {
        pack(transposed, TILE_ROWS, panels);
    }
}

vectorized! {
    /// Copies a matrix whose rows are contiguous, as float32.
    pub(super) fn widen_rows<S>(_simd, source: View, target: &mut [f32]) {
        for (row, target) in target.chunks_exact_mut(source.layout.columns).take(source.layout.rows).enumerate() {
            source.elements.widen_into(source.layout.index(row, 0), target);
        }
    }
}

#[inline(always)]
fn pack(source: View, width: usize, panels: &mut [f32]) {
    let layout = source.layout;
    let panels = &mut panels[..layout.columns.next_multiple_of(width) * layout.rows];
    if !layout.columns.is_multiple_of(width) {
        panels[layout.columns / width * width * layout.rows..].fill(0.0);
    }
    match (source.elements, layout.column_stride == 1) {
        (Elements::F32(values), true) => copy_rows(values, layout, width, panels),
        (Elements::Bf16(values), true) => copy_rows(values, layout, width, panels),
        (Elements::F32(values), false) => interleave_columns(values, layout, width, panels),
        (Elements::Bf16(values), false) => interleave_columns(values, layout, width, panels),
    }
}

/// For a source whose rows are contiguous.
#[inline(always)]
fn copy_rows<T: Widen>(values: &[T], layout: Layout, width: usize, panels: &mut [f32]) {
    for first_row in (0..layout.rows).step_by(ROWS_AT_A_TIME) {
        for (index, panel) in panels.chunks_exact_mut(width * layout.rows).enumerate() {
            let columns = width.min(layout.columns - index * width);
            let rows = panel[first_row * width..].chunks_exact_mut(width).take(ROWS_AT_A_TIME);
            for (offset, target) in rows.enumerate() {
                let source = &values[layout.index(first_row + offset, index * width)..];
                // Apart, so that the usual case has a length that the compiler knows.
                if columns == width {
                    copy(&source[..width], target);
                } else {
                    copy(&source[..columns], target);
                }
            }
        }
    }
}

#[inline(always)]
fn copy<T: Widen>(source: &[T], target: &mut [f32]) {
    for (to, from) in target.iter_mut().zip(source) {
        *to = from.widen();
    }
}

/// For a source whose columns are contiguous.
#[inline(always)]
fn interleave_columns<T: Widen>(values: &[T], layout: Layout, width: usize, panels: &mut [f32]) {
    let depth = layout.rows;
    for (index, panel) in panels.chunks_exact_mut(width * depth).enumerate() {
        let columns = width.min(layout.columns - index * width);
        let column = |offset: usize| &values[layout.index(0, index * width + offset)..][..depth];
        let together = columns / STREAMS * STREAMS;
        for first in (0..together).step_by(STREAMS) {
            let streams: [&[T]; STREAMS] =
                [column(first), column(first + 1), column(first + 2), column(first + 3)];
            for (row, target) in panel.chunks_exact_mut(width).enumerate().take(depth) {
                for (to, stream) in target[first..first + STREAMS].iter_mut().zip(streams) {
                    *to = stream[row].widen();
                }
            }
        }
        for offset in together..columns {
            for (target, from) in panel.chunks_exact_mut(width).zip(column(offset)) {
                target[offset] = from.widen();
            }
        }
    }
}
