//! Layer norm and RMS norm. The backward pass finds a row's statistics again, which costs less than keeping them.

use std::ops::Range;

use pulp::Simd;
use rayon::prelude::*;

use super::Cpu;
use super::buffer::Buffer;
use super::rows::{add_row, add_row_sum};
use super::simd::{Vector, each_vector, sum, vectorized};
use crate::{Heads, Norm, NormKind, Result, Shape, profile};

/// The weight's gradient is summed over this many rows at a time, however many threads there are.
const ROWS_IN_A_SUM: usize = 32;

pub(super) fn forward(
    cpu: &Cpu,
    norm: Norm,
    [input, weight]: [&Buffer; 2],
    bias: Option<&Buffer>,
    residual: Option<&Buffer>,
) -> Result<Buffer> {
    let _timer = profile::kernel("norm");
    assert_eq!(weight.shape, Shape::new(1, input.shape.columns));
    let mut output = Buffer::new(&cpu.arena, input.shape)?;
    let weight = weight.values();
    let bias = bias.map(Buffer::values);
    output.par_rows().for_each(|(row, output)| {
        forward_row(cpu.isa, norm, input.row(row), weight, bias, output);
        if let Some(residual) = residual {
            add_row(cpu.isa, residual.row(row), output);
        }
    });
    Ok(output)
}

pub(super) fn heads_forward(
    cpu: &Cpu,
    norm: Norm,
    heads: Heads,
    qkv: &Buffer,
    weight: &Buffer,
) -> Result<Buffer> {
    let _timer = profile::kernel("norm of heads");
    let mut output = Buffer::new(&cpu.arena, qkv.shape)?;
    output.par_rows().for_each(|(row, output)| {
        let input = qkv.row(row);
        output.copy_from_slice(input);
        for (own, gain) in normed_heads(heads) {
            forward_row(cpu.isa, norm, &input[own.clone()], &weight.values()[gain], None, &mut output[own]);
        }
    });
    Ok(output)
}

pub(super) fn heads_backward(
    cpu: &Cpu,
    norm: Norm,
    heads: Heads,
    [qkv, weight]: [&Buffer; 2],
    gradient: &mut Buffer,
    d_weight: Option<&mut Buffer>,
) -> Result<()> {
    let _timer = profile::kernel("norm of heads, backward");
    assert_eq!(qkv.shape, gradient.shape);
    backward_by_rows(cpu, weight, gradient, d_weight, |row, gradient, sum| {
        let d_output = gradient.to_vec();
        for (own, gain) in normed_heads(heads) {
            let operands =
                [&d_output[own.clone()], &qkv.row(row)[own.clone()], &weight.values()[gain.clone()]];
            gradient[own.clone()].fill(0.0);
            backward_row(cpu.isa, norm, operands, &mut gradient[own], &mut sum[gain]);
        }
    })
}

/// Each query's and key's columns, with those of its weight.
fn normed_heads(heads: Heads) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let columns = move |head: usize| head * heads.size..(head + 1) * heads.size;
    (0..heads.query + heads.key_value).map(move |head| (columns(head), columns((head >= heads.query).into())))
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
    backward_by_rows(cpu, weight, d_input, d_weight, |row, d_input, sum| {
        backward_row(cpu.isa, norm, [d_output.row(row), input.row(row), weight.values()], d_input, sum);
    })
}

/// `each_row` gets a row's number, its part of `d_input`, and a sum to add the weight's gradient to.
fn backward_by_rows(
    cpu: &Cpu,
    weight: &Buffer,
    d_input: &mut Buffer,
    d_weight: Option<&mut Buffer>,
    each_row: impl Fn(usize, &mut [f32], &mut [f32]) + Sync,
) -> Result<()> {
    let Shape { rows, columns } = d_input.shape;
    let gains = weight.shape.columns;
    let mut sums = Buffer::zeros(&cpu.arena, Shape::new(rows.div_ceil(ROWS_IN_A_SUM), gains))?;
    let runs = d_input.values_mut().par_chunks_mut(ROWS_IN_A_SUM * columns);
    runs.zip(sums.values_mut().par_chunks_mut(gains)).enumerate().for_each(|(run, (d_inputs, sum))| {
        for (row, d_input) in (run * ROWS_IN_A_SUM..).zip(d_inputs.chunks_mut(columns)) {
            each_row(row, d_input, sum);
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
            let scaled = (at.load(input) - mean) * scale * (at.load(weight) + norm.kind.gain_offset());
            at.store(output, if let Some(bias) = bias { scaled + at.load(bias) } else { scaled });
        });
    }
}

vectorized! {
    fn backward_row<S>(simd, norm: Norm, operands: [&[f32]; 3], d_input: &mut [f32], d_weight: &mut [f32]) {
        let [d_output, input, weight] = operands;
        let (mean, scale) = statistics(simd, norm, input);
        let mut along_ones = Vector::splat(simd, 0.0);
        let mut along_row = Vector::splat(simd, 0.0);
        each_vector!(simd, input.len(), |at| {
            let normed = (at.load(input) - mean) * scale;
            let d_normed = at.load(d_output) * (at.load(weight) + norm.kind.gain_offset());
            along_ones = along_ones + d_normed;
            along_row = d_normed.mul_add(normed, along_row);
            at.store(d_weight, at.load(d_output).mul_add(normed, at.load(d_weight)));
        });
        // The norm is blind to the row's scale, and layer norm to its mean: those parts of the gradient go.
        let width = input.len() as f32;
        let along_ones = if norm.kind == NormKind::Layer { along_ones.sum() / width } else { 0.0 };
        let along_row = along_row.sum() / width;
        each_vector!(simd, input.len(), |at| {
            let normed = (at.load(input) - mean) * scale;
            let d_normed = at.load(d_output) * (at.load(weight) + norm.kind.gain_offset());
            at.store(d_input, at.load(d_input) + (d_normed - along_ones - normed * along_row) * scale);
        });
    }
}
