//! A short causal convolution of each column, along the paths of a prefix tree.

use rayon::prelude::*;

use super::Cpu;
use super::buffer::Buffer;
use super::simd::{each_vector, vectorized};
use crate::{Result, Shape, Tap, profile};

vectorized! {
    fn add_products<S>(simd, a: &[f32], b: &[f32], sums: &mut [f32]) {
        each_vector!(simd, sums.len(), |at| at.store(sums, at.load(a).mul_add(at.load(b), at.load(sums))));
    }
}

/// The taps of a row, and the columns that are convolved.
fn sizes(taps: &[u32], input: &Buffer, weight: &Buffer) -> (usize, usize) {
    let length = taps.len() / input.shape.rows;
    (length, weight.shape.columns / length)
}

pub(super) fn forward(
    cpu: &Cpu,
    taps: &[u32],
    [input, weight]: [&Buffer; 2],
    history: Option<&Buffer>,
) -> Result<Buffer> {
    let _timer = profile::kernel("convolution");
    let (length, width) = sizes(taps, input, weight);
    let mut output = Buffer::new(&cpu.arena, Shape::new(input.shape.rows, width))?;
    output.par_rows().for_each(|(row, output)| {
        output.fill(0.0);
        for (&tap, weights) in taps[row * length..].iter().zip(weight.values().chunks(width)) {
            let source = match Tap::from(tap) {
                Tap::Nothing => continue,
                Tap::Input(row) => input.row(row as usize),
                Tap::History(row) => history.expect("the taps read a history").row(row as usize),
            };
            add_products(cpu.isa, source, weights, output);
        }
    });
    Ok(output)
}

pub(super) fn backward(
    cpu: &Cpu,
    taps: &[u32],
    [d_output, input, weight]: [&Buffer; 3],
    d_weight: Option<&mut Buffer>,
) -> Result<Buffer> {
    let _timer = profile::kernel("convolution, backward");
    let (length, width) = sizes(taps, input, weight);
    let readers = Tap::readers(taps, input.shape.rows);
    let mut d_input = Buffer::new(&cpu.arena, d_output.shape)?;
    d_input.par_rows().for_each(|(row, d_input)| {
        d_input.fill(0.0);
        for &reader in &readers[row] {
            let weights = &weight.values()[reader as usize % length * width..];
            add_products(cpu.isa, d_output.row(reader as usize / length), weights, d_input);
        }
    });
    if let Some(d_weight) = d_weight {
        d_weight.values_mut().par_chunks_mut(width).enumerate().for_each(|(place, sums)| {
            for (row, taps) in taps.chunks(length).enumerate() {
                if let Tap::Input(source) = taps[place].into() {
                    add_products(cpu.isa, d_output.row(row), input.row(source as usize), sums);
                }
            }
        });
    }
    Ok(d_input)
}
