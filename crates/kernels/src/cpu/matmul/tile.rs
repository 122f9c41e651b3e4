//! The inner kernel: six rows of the result by one panel's columns, held in registers.
//!
//! It reads words of four bytes, which a [`Term`] multiplies. Where this file says floats, they may be such words.

use half::bf16;
use pulp::Simd;

use crate::cpu::prefetch::{LINE, Stream, prefetch};
use crate::cpu::simd::{MOST_LANES, Vector, each_vector, vectorized};
use crate::cpu::view::{Elements, Layout, Target, View, Write};

pub(super) const TILE_ROWS: usize = 6;
/// The most terms of a narrow product's sum that are added in one visit to a tile.
pub(super) const DEEPEST: usize = 3072;
/// The floats of the right operand that are used for all rows before moving on. They should stay in L2.
const HOT_FLOATS: usize = 48 * 1024;
/// The terms that one turn of the inner loop adds.
const TURN: usize = 4;
/// What a turn reads of the left operand in float32. In bfloat16 it is half.
const TURN_BYTES: usize = TURN * TILE_ROWS * size_of::<f32>();
/// How many terms ahead a panel is fetched into L1.
const TERMS_AHEAD: usize = 8;

/// The distance between the rows of a widened tile. The extra lines spread the rows over L1's sets.
pub(super) const WIDENED_STRIDE: usize = DEEPEST + 11 * LINE;

const WIDEST_PANEL: usize = 4 * MOST_LANES;

/// AVX2 has 16 registers, enough for 6 × 2 sums. AVX-512 and NEON have 32.
#[inline(always)]
pub(super) const fn panel_width<S: Simd>() -> usize {
    S::F32_LANES * if S::F32_LANES == 8 { 2 } else { 4 }
}

vectorized! {
    pub(super) fn panel_columns<S>(_simd) -> usize {
        panel_width::<S>()
    }
}

/// What a word holds, and how two are multiplied.
pub(super) trait Term: Copy {
    fn mul_add<S: Simd>(self, a: Vector<S>, b: Vector<S>, sum: Vector<S>) -> Vector<S>;
}

/// A word is a float32.
#[derive(Clone, Copy)]
struct Single;

impl Term for Single {
    #[inline(always)]
    fn mul_add<S: Simd>(self, a: Vector<S>, b: Vector<S>, sum: Vector<S>) -> Vector<S> {
        a.mul_add(b, sum)
    }
}

/// The right operand of a product, in panels.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub(super) values: &'a [f32],
    /// The rows that each panel stores, of which a product may use only the first.
    pub(super) depth: usize,
}

/// The left operand of a product, in float32. Element (i, p) is at
/// `(i / 6)·tile_stride + (i % 6)·row_stride + p·step`.
#[derive(Clone, Copy)]
pub(super) struct Left<'a> {
    values: &'a [f32],
    rows: usize,
    depth: usize,
    tile_stride: usize,
    row_stride: usize,
    step: usize,
    /// Where the row after the first tile lies, and the bytes from one row to the next. A tile fetches the next one.
    next: Option<(*const u8, usize)>,
    widened: bool,
}

impl<'a> Left<'a> {
    /// Reads a float32 matrix where it lies.
    pub fn in_place(view: View<'a>) -> Self {
        let (Elements::F32(values), layout) = (view.elements, view.layout) else {
            panic!("the matrix is not float32")
        };
        let rows = layout.rows;
        let depth = layout.columns;
        let row_stride = layout.row_stride;
        let step = layout.column_stride;
        let values = &values[layout.start..];
        let tile_stride = TILE_ROWS * row_stride;
        let next = (step == 1).then(|| (view.address_of_row(TILE_ROWS), row_stride * size_of::<f32>()));
        Self { values, rows, depth, tile_stride, row_stride, step, next, widened: false }
    }

    /// Reads the one tile that `widen_rows` wrote. The next tile follows `original` in its matrix.
    pub fn widened(values: &'a [f32], original: View) -> Self {
        let Layout { rows, columns: depth, .. } = original.layout;
        assert!(rows <= TILE_ROWS && depth <= WIDENED_STRIDE && values.len() >= TILE_ROWS * WIDENED_STRIDE);
        let row_stride = WIDENED_STRIDE;
        let next = Some((original.address_of_row(rows), original.layout.row_stride * size_of::<bf16>()));
        Self { values, rows, depth, tile_stride: 0, row_stride, step: 1, next, widened: true }
    }

    /// Reads what `pack_left` wrote.
    pub fn packed(values: &'a [f32], rows: usize, depth: usize) -> Self {
        assert!(values.len() >= rows.next_multiple_of(TILE_ROWS) * depth);
        Self {
            values,
            rows,
            depth,
            tile_stride: TILE_ROWS * depth,
            row_stride: 1,
            step: TILE_ROWS,
            next: None,
            widened: false,
        }
    }
}

vectorized! {
    /// `target = left · right`, or `+=`, in float32 on one thread.
    pub(super) fn multiply_tiles<S>(simd, left: Left, right: Panels, target: Target, write: Write) {
        multiply_words(simd, Single, left, right, target, write);
    }
}

#[inline(always)]
pub(super) fn multiply_words<S: Simd>(
    simd: S,
    term: impl Term,
    left: Left,
    right: Panels,
    target: Target,
    write: Write,
) {
    let width = panel_width::<S>();
    let columns = target.layout.columns;
    assert!(left.rows == target.layout.rows && left.depth <= right.depth);
    assert!(right.values.len() >= columns.next_multiple_of(width) * right.depth);
    let hot_columns = (HOT_FLOATS / (left.depth.max(1) * width)).max(1) * width;

    let turns_a_tile = left.depth / TURN;
    let turns = left.rows.div_ceil(TILE_ROWS) * (hot_columns / width) * turns_a_tile;

    for hot in (0..columns).step_by(hot_columns) {
        // Where L3 is slow, waiting for each new run of panels would cost a tenth of the time.
        let [start, end] = [1, 2].map(|runs| columns.next_multiple_of(width).min(hot + runs * hot_columns));
        let mut coming = Stream::over(&right.values[start * right.depth..end * right.depth], turns);
        for row in (0..left.rows).step_by(TILE_ROWS) {
            for column in (hot..columns.min(hot + hot_columns)).step_by(width) {
                let tile = Tile { left: &left, right: &right, target: &target, row, column, write, coming };
                coming.skip(turns_a_tile);
                // SAFETY: the row and the column are inside the target, the assertions above say that the
                // operands cover it, and this function holds the target's only borrow.
                unsafe {
                    match (columns - column).min(width).div_ceil(S::F32_LANES) {
                        1 if left.widened => tile.compute::<S, 1, true>(simd, term),
                        1 => tile.compute::<S, 1, false>(simd, term),
                        2 => tile.compute::<S, 2, false>(simd, term),
                        3 => tile.compute::<S, 3, false>(simd, term),
                        _ => tile.compute::<S, 4, false>(simd, term),
                    }
                }
            }
        }
    }
}

struct Tile<'a> {
    left: &'a Left<'a>,
    right: &'a Panels<'a>,
    target: &'a Target<'a>,
    row: usize,
    column: usize,
    write: Write,
    /// This tile's share of fetching the panels that come next.
    coming: Stream,
}

impl Tile<'_> {
    /// With one vector, each multiplication has its own load, so the loop has no time for more: `WIDENED` makes
    /// the left operand's strides constants, and the panels are not fetched ahead.
    ///
    /// # Safety
    /// `WIDENED` must be set only for a `Left::widened`. The tile must start inside the target, at a multiple of
    /// the tile's size, and the operands must cover the target. Nothing else may access the tile's part of it.
    #[inline(always)]
    unsafe fn compute<S: Simd, const VECTORS: usize, const WIDENED: bool>(&self, simd: S, term: impl Term) {
        let left = self.left;
        let rows = TILE_ROWS.min(left.rows - self.row);
        let first = left.values.as_ptr().wrapping_add(self.row / TILE_ROWS * left.tile_stride);
        let mut sources = [first; TILE_ROWS];
        for (row, source) in sources.iter_mut().enumerate() {
            // Rows past the end repeat the last one or hold leftovers, and are never stored.
            let offset = if WIDENED { row * WIDENED_STRIDE } else { row.min(rows - 1) * left.row_stride };
            *source = first.wrapping_add(offset);
        }
        let mut panel = self.right.values.as_ptr().wrapping_add(self.column * self.right.depth);

        let layout = self.target.layout;
        let corner = self.target.origin.wrapping_add(layout.index(self.row, self.column));
        if layout.column_stride == 1 {
            for row in 0..rows {
                for column in (0..VECTORS * S::F32_LANES).step_by(LINE) {
                    prefetch(corner.wrapping_add(row * layout.row_stride + column));
                }
            }
        }

        let zero = Vector::splat(simd, 0.0);
        let mut sums = [[zero; VECTORS]; TILE_ROWS];
        // Six sums are too few to hide a multiplication's latency, so with one vector every other term has its own.
        let mut odd_sums = sums;
        let mut offset = 0;
        macro_rules! accumulate {
            ($is_odd:expr) => {
                let sums = if VECTORS == 1 && $is_odd { &mut odd_sums } else { &mut sums };
                if VECTORS > 1 {
                    prefetch(panel.wrapping_add(TERMS_AHEAD * panel_width::<S>()));
                }
                let mut factors = [zero; VECTORS];
                for (vector, factor) in factors.iter_mut().enumerate() {
                    // SAFETY: this is one of the panel's first `left.depth` rows, which are padded to its width.
                    *factor = unsafe { Vector::read(simd, panel.add(vector * S::F32_LANES)) };
                }
                for row in 0..TILE_ROWS {
                    // SAFETY: the row exists, or `Left::widened` has checked that there is room for it, and
                    // `offset` is `step` times a column below `left.depth`.
                    let value = zero.all(unsafe { *sources[row].add(offset) });
                    for vector in 0..VECTORS {
                        sums[row][vector] = term.mul_add(value, factors[vector], sums[row][vector]);
                    }
                }
                offset += if WIDENED { 1 } else { left.step };
                panel = panel.wrapping_add(panel_width::<S>());
            };
        }
        // With nothing to fetch, the same line is asked for again.
        let (next, row_bytes, pace) = match left.next.filter(|_| self.column == 0) {
            Some((next, row_bytes)) if left.widened => (next, row_bytes, TURN_BYTES / 2),
            Some((next, row_bytes)) => (next.wrapping_add(self.row * row_bytes), row_bytes, TURN_BYTES),
            None => (first.cast(), 0, 0),
        };
        let mut coming = self.coming;
        let turns = left.depth / TURN;
        for row in 0..TILE_ROWS {
            let mut ahead = next.wrapping_add(row * row_bytes);
            for _ in row * turns / TILE_ROWS..(row + 1) * turns / TILE_ROWS {
                if VECTORS > 1 {
                    coming.fetch();
                }
                prefetch(ahead);
                if !WIDENED {
                    prefetch(ahead.wrapping_add(TURN_BYTES / 2));
                }
                ahead = ahead.wrapping_add(pace);
                const { assert!(TURN == 4) };
                accumulate!(false);
                accumulate!(true);
                accumulate!(false);
                accumulate!(true);
            }
        }
        for _ in 0..left.depth % TURN {
            accumulate!(false);
        }
        if VECTORS == 1 {
            for row in 0..TILE_ROWS {
                sums[row][0] = sums[row][0] + odd_sums[row][0];
            }
        }

        let columns = (VECTORS * S::F32_LANES).min(layout.columns - self.column);
        if layout.column_stride == 1 && rows == TILE_ROWS && columns == VECTORS * S::F32_LANES {
            for (row, sums) in sums.into_iter().enumerate() {
                for (vector, sum) in sums.into_iter().enumerate() {
                    // SAFETY: the whole tile lies inside the target, and its rows are contiguous.
                    unsafe {
                        let to = corner.add(row * layout.row_stride + vector * S::F32_LANES);
                        if self.write == Write::Add { sum + Vector::read(simd, to) } else { sum }.write(to);
                    }
                }
            }
            return;
        }

        let mut spilled = [[0.0; WIDEST_PANEL]; TILE_ROWS];
        for (row, sums) in sums.into_iter().enumerate() {
            for (vector, sum) in sums.into_iter().enumerate() {
                // SAFETY: the slice has just been checked to hold one vector.
                unsafe { sum.write(spilled[row][vector * S::F32_LANES..][..S::F32_LANES].as_mut_ptr()) };
            }
        }
        if layout.column_stride == 1 {
            for (row, sums) in spilled.iter().enumerate().take(rows) {
                // SAFETY: `rows` and `columns` stop at the target's edges, and its rows are contiguous.
                let to =
                    unsafe { std::slice::from_raw_parts_mut(corner.add(row * layout.row_stride), columns) };
                each_vector!(simd, columns, |at| {
                    at.store(
                        to,
                        if self.write == Write::Add { at.load(sums) + at.load(to) } else { at.load(sums) },
                    )
                });
            }
            return;
        }
        for column in 0..columns {
            for (row, sums) in spilled.iter().enumerate().take(rows) {
                // SAFETY: `rows` and `columns` stop at the target's edges.
                let to = unsafe { &mut *corner.add(row * layout.row_stride + column * layout.column_stride) };
                self.write.apply(to, sums[column]);
            }
        }
    }
}
