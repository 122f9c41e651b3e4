//! Products with a few rows and a long sum, as an adapter's gradients are. Packing the wide operand would take longer
//! than the arithmetic, so it is read once, where it lies, and the sums stay in the cache.

use pulp::Simd;

use super::parts::parts;
use crate::cpu::prefetch::prefetch_to_l2;
use crate::cpu::simd::{Span, Vector, each_vector, vectorized};
use crate::cpu::view::{Elements, View};

/// The terms that are added in one visit to a sum.
const TERMS: usize = 8;
/// The sums that are worked on together, to hide a multiplication's latency.
const ROWS: usize = 4;

/// The factors of `TERMS` terms in `ROWS` rows. Those past the operand's edges are zero.
pub(super) type Factors = [[f32; ROWS]; TERMS];

/// The rows that the sums of a product with `rows` rows need.
pub(super) fn padded_rows(rows: usize) -> usize {
    rows.next_multiple_of(ROWS)
}

/// A left operand, with all its rows for the first terms, then all for the next.
pub(super) fn pack_left(left: View) -> Vec<Factors> {
    let Elements::F32(values) = left.elements else { panic!("activations are float32") };
    let layout = left.layout;
    let groups = layout.rows.div_ceil(ROWS);
    let mut packed = vec![Factors::default(); layout.columns.div_ceil(TERMS) * groups];
    for term in 0..layout.columns {
        for row in 0..layout.rows {
            packed[term / TERMS * groups + row / ROWS][term % TERMS][row % ROWS] =
                values[layout.index(row, term)];
        }
    }
    packed
}

vectorized! {
    /// `sums += left · right`, for a `right` with contiguous rows. The rows of `sums` are `stride` apart.
    pub(super) fn add_product<S>(simd, left: &[Factors], right: View, sums: &mut [f32], stride: usize) {
        let Elements::F32(values) = right.elements else { panic!("activations are float32") };
        let layout = right.layout;
        let groups = left.len() / layout.rows.div_ceil(TERMS);
        for (terms, factors) in parts(layout.rows, TERMS).zip(left.chunks_exact(groups)) {
            let mut rows = [values; TERMS];
            for (term, row) in (terms.start..).zip(&mut rows) {
                *row = &values[layout.index(term.min(terms.end - 1), 0)..][..layout.columns];
            }
            each_vector!(simd, layout.columns, |at| {
                let mut vectors = [Vector::splat(simd, 0.0); TERMS];
                for (vector, row) in vectors.iter_mut().zip(rows) {
                    prefetch_to_l2(row.as_ptr().wrapping_add(TERMS * layout.row_stride + at.start));
                    *vector = at.load(row);
                }
                for (group, factors) in factors.iter().enumerate() {
                    add_terms(at, factors, vectors, &mut sums[group * ROWS * stride..], stride);
                }
            });
        }
    }
}

#[inline(always)]
fn add_terms<S: Simd>(
    at: Span<S>,
    factors: &Factors,
    vectors: [Vector<S>; TERMS],
    sums: &mut [f32],
    stride: usize,
) {
    let mut totals = [Vector::splat(at.simd, 0.0); ROWS];
    for (vector, factors) in vectors.into_iter().zip(factors) {
        for (total, &factor) in totals.iter_mut().zip(factors) {
            *total = vector.mul_add(vector.all(factor), *total);
        }
    }
    for (row, total) in totals.into_iter().enumerate() {
        let sums = &mut sums[row * stride..];
        at.store(sums, at.load(sums) + total);
    }
}
