//! Products of bfloat16 factors, summed in float32. A word holds two neighbouring terms of a sum, which AVX512-BF16
//! multiplies in one instruction. A bfloat16 weight's rows are such words as they lie.

use half::bf16;
use pulp::Simd;

use super::kernel::Kernel;
use super::pack;
use super::tile::{Left, Panels, TILE_ROWS, Term, multiply_words, panel_width};
use crate::cpu::Cpu;
use crate::cpu::buffer::narrow_all;
use crate::cpu::prefetch::{LINE, prefetch, spread_stride};
use crate::cpu::simd::{Isa, Vector, vectorized};
use crate::cpu::view::{Elements, Layout, Target, View, Write, narrowed};
use crate::{DType, Result, Shape};

/// Rows of a panel that are filled before moving on to the next, so that reads use whole cache lines.
const ROWS_AT_A_TIME: usize = 8;

pub(super) struct Bfloat16;

impl Kernel for Bfloat16 {
    const PRECISION: DType = DType::BF16;
    const DEPTH: usize = 768;
    const DEPTH_IN_PLACE: usize = 1024;

    fn packed_depth(terms: usize) -> usize {
        terms.div_ceil(2)
    }

    fn pack_right(cpu: &Cpu, right: View, panels: &mut [f32]) -> Result<()> {
        if right.layout.column_stride == 1 {
            pair_right(cpu.isa, right, panels);
            return Ok(());
        }
        with_pairs(cpu, right.transposed(), |pairs| pack::pack_right(cpu.isa, pairs.transposed(), panels))
    }

    fn multiply_rows(cpu: &Cpu, left: View, right: Panels, target: Target, write: Write) -> Result<()> {
        if left.layout.column_stride == 1 {
            return with_pairs(cpu, left, |pairs| {
                multiply(cpu.isa, Left::in_place(pairs), right, target, write)
            });
        }
        let rows = left.layout.rows;
        let depth = Self::packed_depth(left.layout.columns);
        let width = rows.next_multiple_of(LINE);
        let mut pairs = cpu.arena.take(depth * width)?;
        let mut packed = cpu.arena.take(depth * rows.next_multiple_of(TILE_ROWS))?;
        // A tile is too narrow for vectors, so the pairing is done before the rows are cut into tiles.
        pair_left(cpu.isa, left.transposed(), width, &mut pairs);
        pack::pack_left(
            cpu.isa,
            View::of(&pairs, Shape::new(depth, width)).part(0..depth, 0..rows),
            &mut packed,
        );
        multiply(cpu.isa, Left::packed(&packed, rows, depth), right, target, write);
        Ok(())
    }
}

/// Calls `work` with a matrix of contiguous rows as words, which are a copy unless it holds them already.
fn with_pairs(cpu: &Cpu, source: View, work: impl FnOnce(View)) -> Result<()> {
    if let Some(pairs) = source.as_pairs() {
        work(pairs);
        return Ok(());
    }
    let Layout { rows, columns, .. } = source.layout;
    let depth = Bfloat16::packed_depth(columns);
    let stride = spread_stride(depth);
    let mut pairs = cpu.arena.take(rows * stride)?;
    for (row, words) in pairs.chunks_exact_mut(stride).enumerate() {
        words[depth - 1] = 0.0;
        let target: &mut [bf16] = &mut bytemuck::cast_slice_mut(words)[..columns];
        let start = source.layout.index(row, 0);
        match source.elements {
            Elements::F32(values) => narrow_all(cpu.isa, &values[start..][..columns], target),
            Elements::Bf16(values) => target.copy_from_slice(&values[start..][..columns]),
            Elements::Nf4(..) => panic!("NF4 is widened before it is packed"),
        }
    }
    work(View::of(&pairs, Shape::new(rows, stride)).part(0..rows, 0..depth));
    Ok(())
}

vectorized! {
    fn pair_right<S>(_simd, source: View, panels: &mut [f32]) {
        pair_rows(source, panel_width::<S>(), panels);
    }
}

vectorized! {
    fn pair_left<S>(_simd, transposed: View, width: usize, panel: &mut [f32]) {
        pair_rows(transposed, width, panel);
    }
}

/// Packs a matrix of contiguous rows into panels, with each two rows as one.
#[inline(always)]
fn pair_rows(source: View, width: usize, panels: &mut [f32]) {
    let panels = bytemuck::cast_slice_mut(panels);
    match source.elements {
        Elements::F32(values) => pair_rows_of(values, narrowed, source.layout, width, panels),
        Elements::Bf16(values) => pair_rows_of(values, |value| value, source.layout, width, panels),
        Elements::Nf4(..) => panic!("NF4 is widened before it is packed"),
    }
}

#[inline(always)]
fn pair_rows_of<T: Copy>(
    values: &[T],
    narrow: impl Fn(T) -> bf16,
    layout: Layout,
    width: usize,
    panels: &mut [u32],
) {
    let depth = Bfloat16::packed_depth(layout.rows);
    let panels = &mut panels[..layout.columns.next_multiple_of(width) * depth];
    let word = |first: bf16, second: bf16| {
        let (low, high) = if cfg!(target_endian = "little") { (first, second) } else { (second, first) };
        u32::from(low.to_bits()) | u32::from(high.to_bits()) << 16
    };
    for first in (0..depth).step_by(ROWS_AT_A_TIME) {
        for (index, panel) in panels.chunks_exact_mut(width * depth).enumerate() {
            let columns = width.min(layout.columns - index * width);
            for (pair, words) in
                (first..).zip(panel[first * width..].chunks_exact_mut(width).take(ROWS_AT_A_TIME))
            {
                let row = |row: usize| &values[layout.index(row, index * width)..];
                let even = row(2 * pair);
                for column in (0..columns).step_by(LINE * size_of::<f32>() / size_of::<T>()) {
                    prefetch(even.as_ptr().wrapping_add(2 * ROWS_AT_A_TIME * layout.row_stride + column));
                    prefetch(
                        even.as_ptr().wrapping_add((2 * ROWS_AT_A_TIME + 1) * layout.row_stride + column),
                    );
                }
                // Apart, so that the usual case has a length that the compiler knows.
                if columns == width && 2 * pair + 1 < layout.rows {
                    for (to, (&even, &odd)) in
                        words.iter_mut().zip(even[..width].iter().zip(&row(2 * pair + 1)[..width]))
                    {
                        *to = word(narrow(even), narrow(odd));
                    }
                    continue;
                }
                words.fill(0);
                for (column, to) in words[..columns].iter_mut().enumerate() {
                    let odd = if 2 * pair + 1 < layout.rows {
                        narrow(row(2 * pair + 1)[column])
                    } else {
                        bf16::ZERO
                    };
                    *to = word(narrow(even[column]), odd);
                }
            }
        }
    }
}

fn multiply(isa: Isa, left: Left, right: Panels, target: Target, write: Write) {
    #[cfg(target_arch = "x86_64")]
    if let (Isa::Avx512(simd), true) = (isa, isa.has_bfloat16()) {
        // SAFETY: `simd` shows that the processor has AVX-512, and the rest has just been checked.
        return unsafe { native::multiply(simd, left, right, target, write) };
    }
    multiply_emulated(isa, left, right, target, write);
}

/// Takes a word apart, and makes two products of float32.
#[derive(Clone, Copy)]
struct EmulatedPair;

impl Term for EmulatedPair {
    #[inline(always)]
    fn mul_add<S: Simd>(self, a: Vector<S>, b: Vector<S>, sum: Vector<S>) -> Vector<S> {
        let [a_even, a_odd] = a.halves();
        let [b_even, b_odd] = b.halves();
        a_even.mul_add(b_even, a_odd.mul_add(b_odd, sum))
    }
}

vectorized! {
    fn multiply_emulated<S>(simd, left: Left, right: Panels, target: Target, write: Write) {
        multiply_words(simd, EmulatedPair, left, right, target, write);
    }
}

#[cfg(target_arch = "x86_64")]
mod native {
    use super::*;

    #[derive(Clone, Copy)]
    struct Pair;

    impl Term for Pair {
        #[inline(always)]
        fn mul_add<S: Simd>(self, a: Vector<S>, b: Vector<S>, sum: Vector<S>) -> Vector<S> {
            // SAFETY: only `multiply` below makes a `Pair`, and it has the instruction and AVX-512's vectors.
            unsafe { a.mul_add_pairs(b, sum) }
        }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512bf16")]
    pub fn multiply(simd: pulp::x86::V4, left: Left, right: Panels, target: Target, write: Write) {
        multiply_words(simd, Pair, left, right, target, write);
    }
}
