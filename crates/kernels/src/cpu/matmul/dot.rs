//! Products with very few columns, as when one sequence is decoded. A tile would leave most of each vector
//! empty, so these run their vectors along the sum instead, and read the left operand once, in order.

use half::bf16;
use pulp::Simd;

use crate::DType;
use crate::cpu::prefetch::prefetch;
use crate::cpu::simd::{MOST_LANES, Span, Vector, vectorized};
use crate::cpu::view::{Elements, Target, View, Widen, Write, narrowed};

pub(super) const MOST_COLUMNS: usize = 4;
const BYTES_AHEAD: usize = 2048;

/// An element of the left operand. Two vectors' worth are loaded at a time.
trait Streamed: Widen {
    fn load_two<S: Simd>(simd: S, values: &[Self]) -> [Vector<S>; 2];
}

impl Streamed for f32 {
    #[inline(always)]
    fn load_two<S: Simd>(simd: S, values: &[f32]) -> [Vector<S>; 2] {
        [
            Span { simd, start: 0, short: None }.load(values),
            Span { simd, start: S::F32_LANES, short: None }.load(values),
        ]
    }
}

impl Streamed for bf16 {
    #[inline(always)]
    fn load_two<S: Simd>(simd: S, values: &[bf16]) -> [Vector<S>; 2] {
        Vector::even_and_odd(simd, values)
    }
}

vectorized! {
    /// Copies `right` column by column, in the order in which `left`'s elements will be loaded.
    pub(super) fn arrange<S>(_simd, left: Elements, right: View, precision: DType, columns: &mut [f32]) {
        let layout = right.layout;
        let lanes = S::F32_LANES;
        for (index, column) in columns.chunks_exact_mut(layout.rows).enumerate() {
            right.elements.widen_into(layout.index(0, index), column);
            if precision == DType::BF16 {
                column.iter_mut().for_each(|value| *value = narrowed(*value).widen());
            }
            if let Elements::Bf16(_) = left {
                for block in column.chunks_exact_mut(2 * lanes) {
                    let mut pairs = [0.0; 2 * MOST_LANES];
                    pairs[..2 * lanes].copy_from_slice(block);
                    for lane in 0..lanes {
                        (block[lane], block[lanes + lane]) = (pairs[2 * lane], pairs[2 * lane + 1]);
                    }
                }
            }
        }
    }
}

vectorized! {
    /// `target = left · right`, or `+=`, for a `left` with contiguous rows and `columns` from `arrange`.
    pub(super) fn multiply<S>(simd, left: View, columns: &[f32], target: Target, write: Write) {
        let mut target = target;
        macro_rules! with_columns {
            ($count:literal) => {
                for row in 0..left.layout.rows {
                    let terms = left.layout.index(row, 0)..left.layout.index(row, left.layout.columns);
                    let sums: [f32; $count] = match left.elements {
                        Elements::F32(values) => dots(simd, &values[terms], columns),
                        Elements::Bf16(values) => dots(simd, &values[terms], columns),
                        Elements::Nf4(..) => panic!("NF4 has a kernel of its own"),
                    };
                    for (column, sum) in sums.into_iter().enumerate() {
                        write.apply(target.element(row, column), sum);
                    }
                }
            };
        }
        match target.layout.columns {
            1 => with_columns!(1),
            2 => with_columns!(2),
            3 => with_columns!(3),
            _ => with_columns!(4),
        }
    }
}

#[inline(always)]
fn dots<S: Simd, T: Streamed, const COLUMNS: usize>(simd: S, row: &[T], columns: &[f32]) -> [f32; COLUMNS] {
    let depth = row.len();
    let step = 2 * S::F32_LANES;
    assert!(columns.len() >= COLUMNS * depth);
    let mut sums = [[Vector::splat(simd, 0.0); 2]; COLUMNS];
    for (index, block) in row.chunks_exact(step).enumerate() {
        prefetch(block.as_ptr().wrapping_byte_add(BYTES_AHEAD));
        let halves = T::load_two(simd, block);
        for (column, sums) in sums.iter_mut().enumerate() {
            for half in 0..2 {
                // SAFETY: the block lies within a row's `depth` elements, and `columns` has that many for each.
                let factor = unsafe {
                    Vector::read(
                        simd,
                        columns.as_ptr().add(column * depth + index * step + half * S::F32_LANES),
                    )
                };
                sums[half] = halves[half].mul_add(factor, sums[half]);
            }
        }
    }
    let mut totals = [0.0; COLUMNS];
    for (column, total) in totals.iter_mut().enumerate() {
        *total = (sums[column][0] + sums[column][1]).sum();
        for term in depth - depth % step..depth {
            *total += row[term].widen() * columns[column * depth + term];
        }
    }
    totals
}
