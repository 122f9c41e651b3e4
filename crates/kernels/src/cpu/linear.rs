//! Linear layers, forward and backward.

use rayon::prelude::*;

use super::Cpu;
use super::buffer::Buffer;
use super::matmul::multiply;
use super::rows::add_row;
use super::view::Write;
use crate::{Result, Shape, profile};

/// Up to this many tokens, it is cheaper to pack the tokens and stream the weights where they lie than to
/// pack the weights. That is why decoding needs no packed copy of the model.
const FEW_TOKENS: usize = 128;

pub(super) fn forward(
    cpu: &Cpu,
    input: &Buffer,
    weight: &Buffer,
    bias: Option<&Buffer>,
    residual: Option<&Buffer>,
) -> Result<Buffer> {
    let few = input.shape.rows <= FEW_TOKENS;
    let name = if few { "linear, few tokens" } else { "linear" };
    let _timer = profile::product(name, input.shape.rows * weight.shape.elements());
    let mut output = Buffer::new(&cpu.arena, Shape::new(input.shape.rows, weight.shape.rows))?;
    assert!(residual.is_none_or(|residual| residual.shape == output.shape));

    let write = if bias.is_some() || residual.is_some() { Write::Add } else { Write::Replace };
    if write == Write::Add {
        output.par_rows().for_each(|(row, output)| {
            let mut addends =
                [bias.map(Buffer::values), residual.map(|residual| residual.row(row))].into_iter().flatten();
            if let Some(first) = addends.next() {
                output.copy_from_slice(first);
            }
            if let Some(second) = addends.next() {
                add_row(cpu.isa, second, output);
            }
        });
    }
    if few {
        multiply(cpu, weight.view(), input.view().transposed(), output.target().transposed(), write)?;
    } else {
        multiply(cpu, input.view(), weight.view().transposed(), output.target(), write)?;
    }
    Ok(output)
}

pub(super) fn input_gradient(cpu: &Cpu, d_output: &Buffer, weight: &Buffer) -> Result<Buffer> {
    let _timer = profile::product("linear, input gradient", d_output.shape.rows * weight.shape.elements());
    let mut d_input = Buffer::new(&cpu.arena, Shape::new(d_output.shape.rows, weight.shape.columns))?;
    multiply(cpu, d_output.view(), weight.view(), d_input.target(), Write::Replace)?;
    Ok(d_input)
}

pub(super) fn weight_gradient(
    cpu: &Cpu,
    d_output: &Buffer,
    input: &Buffer,
    d_weight: &mut Option<Buffer>,
) -> Result<()> {
    let shape = Shape::new(d_output.shape.columns, input.shape.columns);
    let _timer = profile::product("linear, weight gradient", input.shape.rows * shape.elements());
    let (d_weight, write) = match d_weight {
        Some(sum) => (sum, Write::Add),
        None => (d_weight.insert(Buffer::new(&cpu.arena, shape)?), Write::Replace),
    };
    multiply(cpu, d_output.view().transposed(), input.view(), d_weight.target(), write)
}
