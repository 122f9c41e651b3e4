//! Copies of operands in the order that the tile kernel reads them.
//!
//! A matrix is cut into panels of a fixed number of columns. Each panel is stored row by row, and the last
//! is padded with zeros.

use super::tile::{TILE_ROWS, WIDENED_STRIDE, panel_width};
use crate::cpu::prefetch::{LINE, prefetch};
use crate::cpu::simd::vectorized;
use crate::cpu::view::{Elements, Layout, View, Widen};

/// Rows of a panel that are copied before moving on to the next, so that reads use whole cache lines.
const ROWS_AT_A_TIME: usize = 16;
/// Of the squares that are transposed in registers.
const SIDE: usize = 4;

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
    pub(super) fn copy_transposed<S>(_simd, source: View, target: &mut [f32]) {
        pack(source.transposed(), source.layout.rows, target);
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

/// For a source whose columns are contiguous. It is transposed in squares, a cache line of each row at a time.
#[inline(always)]
fn interleave_columns<T: Widen>(values: &[T], layout: Layout, width: usize, panels: &mut [f32]) {
    let depth = layout.rows;
    for (index, panel) in panels.chunks_exact_mut(width * depth).enumerate() {
        let columns = width.min(layout.columns - index * width);
        let start = |column: usize| layout.index(0, index * width + column);
        let square_rows = depth / SIDE * SIDE;
        let square_columns = columns / LINE * LINE;
        for first in (0..square_columns).step_by(LINE) {
            let source = &values[start(first)..start(first + LINE - 1) + depth];
            let next = source.as_ptr().wrapping_add(LINE * layout.column_stride);
            for (block, rows) in panel.chunks_exact_mut(SIDE * width).enumerate() {
                for column in 0..SIDE {
                    let column = block % SIDE * SIDE + column;
                    prefetch(next.wrapping_add(column * layout.column_stride + block / SIDE * LINE));
                }
                for corner in (0..LINE).step_by(SIDE) {
                    let mut square = [[0.0; SIDE]; SIDE];
                    for (column, to) in square.iter_mut().enumerate() {
                        copy(&source[(corner + column) * layout.column_stride + block * SIDE..][..SIDE], to);
                    }
                    for (row, from) in transposed(square).iter().enumerate() {
                        rows[row * width + first + corner..][..SIDE].copy_from_slice(from);
                    }
                }
            }
        }
        for column in 0..columns {
            let done = if column < square_columns { square_rows } else { 0 };
            for row in done..depth {
                panel[row * width + column] = values[start(column) + row].widen();
            }
        }
    }
}

#[inline(always)]
fn transposed(square: [[f32; SIDE]; SIDE]) -> [[f32; SIDE]; SIDE] {
    let [a, b, c, d] = square;
    [[a[0], b[0], c[0], d[0]], [a[1], b[1], c[1], d[1]], [a[2], b[2], c[2], d[2]], [a[3], b[3], c[3], d[3]]]
}
