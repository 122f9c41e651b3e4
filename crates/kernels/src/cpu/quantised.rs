//! Widening NF4 as products need it: in registers for a few tokens, and otherwise a piece at a time.

use bytemuck::cast;
use pulp::Simd;
#[cfg(target_arch = "x86_64")]
use pulp::x86::{V3, V4};

use super::prefetch::prefetch;
use super::simd::{Isa, once, vectorized};
use super::view::{Elements, Target, View, Write};
use crate::nf4::{self, BLOCK, Codes, LEVELS};
use crate::{DType, Shape};

const BLOCKS_AHEAD: usize = 192;

vectorized! {
    pub(super) fn quantise<S>(_simd, values: &[f32], codes: &mut [Codes], scales: &mut [f32]) {
        for (index, block) in values.as_chunks::<BLOCK>().0.iter().enumerate() {
            (codes[index], scales[index]) = nf4::quantise(block);
        }
    }
}

/// Calls a generic function with the instruction set's `Widener`, and whether it is to round to bfloat16.
macro_rules! with_widener {
    ($isa:expr, $precision:expr, $function:ident($($argument:expr),*)) => {{
        macro_rules! with {
            ($set:expr) => {
                Simd::vectorize($set, once(#[inline(always)] move || match $precision {
                    DType::F32 => $function::<_, false>($set $(, $argument)*),
                    _ => $function::<_, true>($set $(, $argument)*),
                }))
            };
        }
        match $isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(set) => with!(set),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(set) => with!(set),
            _ => with!(pulp::Scalar),
        }
    }};
}

/// The floats that `widened` needs.
pub(super) fn widened_length(source: View) -> usize {
    let layout = if source.layout.column_stride == 1 { source.layout } else { source.transposed().layout };
    layout.rows * (layout.columns + 2 * BLOCK)
}

/// The same matrix in float32.
pub(super) fn widened<'a>(isa: Isa, source: View, storage: &'a mut [f32]) -> View<'a> {
    let layout = source.layout;
    if layout.column_stride != 1 {
        return widened(isa, source.transposed(), storage).transposed();
    }
    // Rows are whole blocks, so all of the view's start equally far into one.
    let skipped = layout.start % BLOCK;
    let blocks = (skipped + layout.columns).div_ceil(BLOCK);
    let target = &mut *storage;
    with_widener!(isa, DType::F32, widen_rows(source, blocks, target));
    let whole = View::of(storage, Shape::new(layout.rows, blocks * BLOCK));
    whole.part(0..layout.rows, skipped..skipped + layout.columns)
}

/// `target = left · right`, or `+=`, for whole rows of `left`. `columns` has those of `right`, one after another.
pub(super) fn multiply(
    isa: Isa,
    precision: DType,
    left: View,
    columns: &[f32],
    target: Target,
    write: Write,
) {
    with_widener!(isa, precision, multiply_rows(left, columns, target, write));
}

#[inline(always)]
fn blocks_of(source: View<'_>, row: usize, blocks: usize) -> impl Iterator<Item = (&Codes, &f32)> {
    let Elements::Nf4(codes, scales) = source.elements else { panic!("the matrix is not NF4") };
    let first = source.layout.index(row, 0) / BLOCK;
    codes[first..][..blocks].iter().zip(&scales[first..][..blocks])
}

#[inline(always)]
fn widen_rows<W: Widener, const ROUNDS: bool>(simd: W, source: View, blocks: usize, target: &mut [f32]) {
    // A short row is part of a long one, and the next to be read lies below it.
    let ahead = source.layout.row_stride / BLOCK * BLOCKS_AHEAD.div_ceil(blocks).min(16);
    for (row, target) in
        target.as_chunks_mut::<BLOCK>().0.chunks_exact_mut(blocks).take(source.layout.rows).enumerate()
    {
        for ((words, scale), weights) in blocks_of(source, row, blocks).zip(target) {
            prefetch(std::ptr::from_ref(words).wrapping_add(ahead));
            prefetch(std::ptr::from_ref(scale).wrapping_add(ahead));
            *weights = cast(simd.block::<ROUNDS>(words, *scale));
        }
    }
}

#[inline(always)]
fn multiply_rows<W: Widener, const ROUNDS: bool>(
    simd: W,
    left: View,
    columns: &[f32],
    mut target: Target,
    write: Write,
) {
    let depth = left.layout.columns;
    for row in 0..left.layout.rows {
        for (column, factors) in columns.chunks_exact(depth).enumerate() {
            let mut sums = [simd.splat_f32s(0.0); 4];
            for ((words, scale), factors) in
                blocks_of(left, row, depth / BLOCK).zip(factors.as_chunks::<BLOCK>().0)
            {
                prefetch(std::ptr::from_ref(words).wrapping_add(BLOCKS_AHEAD));
                prefetch(std::ptr::from_ref(scale).wrapping_add(2 * BLOCKS_AHEAD));
                let weights = simd.block::<ROUNDS>(words, *scale);
                let factors: W::Block = cast(*factors);
                for index in 0..BLOCK / W::F32_LANES {
                    sums[index % 4] = simd.mul_add_e_f32s(weights[index], factors[index], sums[index % 4]);
                }
            }
            let sum = simd.add_f32s(simd.add_f32s(sums[0], sums[1]), simd.add_f32s(sums[2], sums[3]));
            write.apply(target.element(row, column), simd.reduce_sum_f32s(sum));
        }
    }
}

/// An instruction set's way of looking weights up in a table of 16.
trait Widener: Simd {
    /// A block's weights, in vectors.
    type Block: bytemuck::Pod + std::ops::Index<usize, Output = Self::f32s>;

    fn block<const ROUNDS: bool>(self, words: &Codes, scale: f32) -> Self::Block;

    /// The values that a block's weights can have, for a vector's worth of levels.
    #[inline(always)]
    fn values<const ROUNDS: bool>(self, levels: Self::f32s, scale: f32) -> Self::f32s {
        let values = self.mul_f32s(levels, self.splat_f32s(scale));
        if !ROUNDS {
            return values;
        }
        // Veltkamp's splitting leaves the top eight significant bits, rounded to nearest.
        let spread = self.mul_f32s(values, self.splat_f32s(65537.0));
        self.sub_f32s(spread, self.sub_f32s(spread, values))
    }
}

impl Widener for pulp::Scalar {
    type Block = [f32; BLOCK];

    #[inline(always)]
    fn block<const ROUNDS: bool>(self, words: &Codes, scale: f32) -> Self::Block {
        let values = LEVELS.map(|level| self.values::<ROUNDS>(level, scale));
        std::array::from_fn(|weight| values[nf4::level_of(words, weight)])
    }
}

/// One permutation looks up 16 weights, and reads only the lowest four bits of each index.
#[cfg(target_arch = "x86_64")]
impl Widener for V4 {
    type Block = [Self::f32s; 4];

    #[inline(always)]
    fn block<const ROUNDS: bool>(self, words: &Codes, scale: f32) -> Self::Block {
        let set = self.avx512f;
        let values = cast(self.values::<ROUNDS>(cast(LEVELS), scale));
        let words = set._mm512_broadcast_i64x4(cast(*words));
        let indices = set._mm512_srlv_epi32(words, cast([[0_u32; 8], [4; 8]]));
        cast([
            set._mm512_permutexvar_ps(indices, values),
            set._mm512_permutexvar_ps(set._mm512_srli_epi32::<8>(indices), values),
            set._mm512_permutexvar_ps(set._mm512_srli_epi32::<16>(indices), values),
            set._mm512_permutexvar_ps(set._mm512_srli_epi32::<24>(indices), values),
        ])
    }
}

/// A permutation reads three bits, and the fourth chooses between two of them.
#[cfg(target_arch = "x86_64")]
impl Widener for V3 {
    type Block = [Self::f32s; 8];

    #[inline(always)]
    fn block<const ROUNDS: bool>(self, words: &Codes, scale: f32) -> Self::Block {
        let [low, high] = cast(LEVELS);
        let low = cast(self.values::<ROUNDS>(low, scale));
        let high = cast(self.values::<ROUNDS>(high, scale));
        let mut indices = cast(*words);
        let mut weights = [low; 8];
        for weights in &mut weights {
            let is_high = cast(self.avx2._mm256_slli_epi32::<28>(indices));
            let low = self.avx2._mm256_permutevar8x32_ps(low, indices);
            let high = self.avx2._mm256_permutevar8x32_ps(high, indices);
            *weights = self.avx._mm256_blendv_ps(low, high, is_high);
            indices = self.avx2._mm256_srli_epi32::<4>(indices);
        }
        cast(weights)
    }
}
