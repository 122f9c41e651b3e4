//! Layer norm and RMS norm. The backward pass finds a row's statistics again, which costs less than keeping them.

use pulp::Simd;
use rayon::prelude::*;

use super::rows::add_row_sum;
use super::simd::{Vector, each_vector, sum, vectorized};
use super::{Buffer, Cpu};
use crate::{Norm, NormKind, Result, Shape, profile};

/// The weight's gradient is summed over this many rows at a time, however many threads there are.
const ROWS_IN_A_SUM: usize = 32;

pub(super) fn forward(
    cpu: &Cpu,
    norm: Norm,
    input: &Buffer,
    weight: &Buffer,
    bias: Option<&Buffer>,
) -> Result<Buffer> {
    let _timer = profile::kernel("norm");
    let mut output = Buffer::new(&cpu.arena, input.shape)?;
    let (weight, bias) = (weight.values(), bias.map(Buffer::values));
    output
        .par_rows()
        .for_each(|(row, output)| forward_row(cpu.isa, norm, input.row(row), weight, bias, output));
    Ok(output)
}

pub(super) fn backward(
    cpu: &Cpu,
    norm: Norm,
    [d_output, input, weight]: [&Buffer; 3],
    d_input: &mut Buffer,
    d_weight: Option<&mut Buffer>,
) -> Result<()> {
    let _timer = profile::kernel("norm, backward");
    assert!(d_output.shape == input.shape && d_input.shape == input.shape);
    let Shape { rows, columns } = input.shape;
    let mut sums = Buffer::zeros(&cpu.arena, Shape::new(rows.div_ceil(ROWS_IN_A_SUM), columns))?;
    let runs = d_input.values_mut().par_chunks_mut(ROWS_IN_A_SUM * columns);
    runs.zip(sums.values_mut().par_chunks_mut(columns)).enumerate().for_each(|(run, (d_inputs, sum))| {
        for (row, d_input) in (run * ROWS_IN_A_SUM..).zip(d_inputs.chunks_mut(columns)) {
            backward_row(cpu.isa, norm, [d_output.row(row), input.row(row), weight.values()], d_input, sum);
        }
    });
    if let Some(d_weight) = d_weight {
        add_row_sum(cpu, &sums, d_weight);
    }
    Ok(())
}

/// What to subtract from a row, and what to multiply it by then.
#[inline(always)]
fn statistics<S: Simd>(simd: S, norm: Norm, input: &[f32]) -> (f32, f32) {
    let width = input.len() as f32;
    let mean = if norm.kind == NormKind::Layer { sum(simd, input) / width } else { 0.0 };
    let mut squares = Vector::splat(simd, 0.0);
    each_vector!(simd, input.len(), |at| {
        let centred = at.or(at.load(input) - mean, 0.0);
        squares = centred.mul_add(centred, squares);
    });
    (mean, 1.0 / (squares.sum() / width + norm.epsilon).sqrt())
}

vectorized! {
    fn forward_row<S>(simd, norm: Norm, input: &[f32], weight: &[f32], bias: Option<&[f32]>, output: &mut [f32]) {
        let (mean, scale) = statistics(simd, norm, input);
        each_vector!(simd, input.len(), |at| {
            let scaled = (at.load(input) - mean) * scale * at.load(weight);
            at.store(output, if let Some(bias) = bias { scaled + at.load(bias) } else { scaled });
        });
    }
}

vectorized! {
    fn backward_row<S>(simd, norm: Norm, operands: [&[f32]; 3], d_input: &mut [f32], d_weight: &mut [f32]) {
        let [d_output, input, weight] = operands;
        let (mean, scale) = statistics(simd, norm, input);
        let (mut along_ones, mut along_row) = (Vector::splat(simd, 0.0), Vector::splat(simd, 0.0));
        each_vector!(simd, input.len(), |at| {
            let (normed, d_normed) = ((at.load(input) - mean) * scale, at.load(d_output) * at.load(weight));
            along_ones = along_ones + d_normed;
            along_row = d_normed.mul_add(normed, along_row);
            at.store(d_weight, at.load(d_output).mul_add(normed, at.load(d_weight)));
        });
        // The norm is blind to the row's scale, and layer norm to its mean: those parts of the gradient go.
        let width = input.len() as f32;
        let along_ones = if norm.kind == NormKind::Layer { along_ones.sum() / width } else { 0.0 };
        let along_row = along_row.sum() / width;
        each_vector!(simd, input.len(), |at| {
            let (normed, d_normed) = ((at.load(input) - mean) * scale, at.load(d_output) * at.load(weight));
            at.store(d_input, at.load(d_input) + (d_normed - along_ones - normed * along_row) * scale);
        });
    }
}
