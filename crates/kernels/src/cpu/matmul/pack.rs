//! Copies of operands in the order that the tile kernel reads them.
//!
//! A matrix is cut into panels of a fixed number of columns. Each panel is stored row by row, and the last
//! is padded with zeros.

use pulp::Simd;

use super::tile::{TILE_ROWS, WIDENED_STRIDE, panel_width};
use crate::cpu::prefetch::prefetch;
use crate::cpu::simd::{MOST_LANES, Span, Vector, vectorized};
use crate::cpu::view::{Elements, Layout, View, Widen};

/// Rows of a panel that are copied before moving on to the next, so that reads use whole cache lines.
const ROWS_AT_A_TIME: usize = 16;

vectorized! {
    /// Packs the right operand of a product.
    pub(super) fn pack_right<S>(simd, source: View, panels: &mut [f32]) {
        pack(simd, source, panel_width::<S>(), panels);
    }
}

vectorized! {
    /// Packs a left operand, given transposed, with a tile's rows as a panel's columns.
    pub(super) fn pack_left<S>(simd, transposed: View, panels: &mut [f32]) {
        pack(simd, transposed, TILE_ROWS, panels);
    }
}

vectorized! {
    pub(super) fn copy_transposed<S>(simd, source: View, target: &mut [f32]) {
        pack(simd, source.transposed(), source.layout.rows, target);
    }
}

vectorized! {
    /// Copies a tile whose rows are contiguous, as float32.
    pub(super) fn widen_rows<S>(_simd, source: View, target: &mut [f32]) {
        for (row, target) in target.chunks_exact_mut(WIDENED_STRIDE).take(source.layout.rows).enumerate() {
            source.elements.widen_into(source.layout.index(row, 0), &mut target[..source.layout.columns]);
        }
    }
}

#[inline(always)]
fn pack<S: Simd>(simd: S, source: View, width: usize, panels: &mut [f32]) {
    let layout = source.layout;
    let panels = &mut panels[..layout.columns.next_multiple_of(width) * layout.rows];
    if !layout.columns.is_multiple_of(width) {
        panels[layout.columns / width * width * layout.rows..].fill(0.0);
    }
    match (source.elements, layout.column_stride == 1) {
        (Elements::F32(values), true) => copy_rows(values, layout, width, panels),
        (Elements::Bf16(values), true) => copy_rows(values, layout, width, panels),
        (Elements::F32(values), false) => interleave_columns(simd, values, layout, width, panels),
        (Elements::Bf16(values), false) => interleave_columns(simd, values, layout, width, panels),
        (Elements::Nf4(..), _) => panic!("NF4 is widened before it is packed"),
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

/// For a source whose columns are contiguous. It is transposed in registers, a square at a time.
#[inline(always)]
fn interleave_columns<S: Simd, T: Widen>(
    simd: S,
    values: &[T],
    layout: Layout,
    width: usize,
    panels: &mut [f32],
) {
    let side = S::F32_LANES;
    let depth = layout.rows;
    for (index, panel) in panels.chunks_exact_mut(width * depth).enumerate() {
        let columns = width.min(layout.columns - index * width);
        let start = |column: usize| layout.index(0, index * width + column);
        if columns < side || depth < side {
            for column in 0..columns {
                for (row, value) in values[start(column)..][..depth].iter().enumerate() {
                    panel[row * width + column] = value.widen();
                }
            }
            continue;
        }
        // The last square of each way overlaps the one before it, so that none is short.
        for column in (0..columns).step_by(side).map(|column| column.min(columns - side)) {
            for row in (0..depth).step_by(side).map(|row| row.min(depth - side)) {
                let mut square = [Vector::splat(simd, 0.0); MOST_LANES];
                for (offset, vector) in square[..side].iter_mut().enumerate() {
                    let source = &values[start(column + offset) + row..][..side];
                    prefetch(source.as_ptr().wrapping_add(side * layout.column_stride));
                    let mut wide = [0.0; MOST_LANES];
                    copy(source, &mut wide);
                    *vector = Span::whole(simd, 0).load(&wide);
                }
                for (offset, &vector) in Vector::transposed(square)[..side].iter().enumerate() {
                    Span::whole(simd, (row + offset) * width + column).store(panel, vector);
                }
            }
        }
    }
}
