//! Linear layers, forward and backward.

use rayon::prelude::*;

use super::Cpu;
use super::buffer::Buffer;
use super::matmul::{multiply, multiply_thin};
use super::rows::add_row;
use super::view::{Target, View, Write};
use crate::{DType, Result, Shape, Storage, profile};

/// Up to this many tokens, it is cheaper to pack the tokens and stream the weights where they lie than to
/// pack the weights. That is why decoding needs no packed copy of the model.
const FEW_TOKENS: usize = 128;
/// The same for bfloat16 products, which read such weights with no widening.
const FEW_TOKENS_IN_BFLOAT16: usize = 320;
/// With a weight no wider than this one way, as an adapter's are, the time goes on memory. Rounding would gain nothing.
const THIN: usize = 32;

pub(super) fn forward(
    cpu: &Cpu,
    input: &Buffer,
    weight: &Buffer,
    bias: Option<&Buffer>,
    residual: Option<&Buffer>,
) -> Result<Buffer> {
    let mut output = Buffer::new(&cpu.arena, Shape::new(input.shape.rows, weight.shape.rows))?;
    assert!(residual.is_none_or(|residual| residual.shape == output.shape));

    let write = if bias.is_some() || residual.is_some() { Write::Add } else { Write::Replace };
    if write == Write::Add {
        let _timer = profile::kernel("add");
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
    product(cpu, input, weight, output.target(), write)?;
    Ok(output)
}

/// `output = input · weightᵀ`, or `+=`.
pub(super) fn product(
    cpu: &Cpu,
    input: &Buffer,
    weight: &Buffer,
    output: Target,
    write: Write,
) -> Result<()> {
    // A transposed result is slow to write, which only a long sum makes up for.
    let is_read_in_place = cpu.precision == DType::BF16 && weight.storage != Storage::Nf4;
    let few = if is_read_in_place { FEW_TOKENS_IN_BFLOAT16 } else { FEW_TOKENS };
    let is_few = input.shape.rows <= few && weight.shape.columns > THIN;
    let name = if is_few { "linear, few tokens" } else { "linear" };
    let _timer = timer(name, input.shape.rows, weight.shape);
    let (precision, weight) = operand(cpu, weight)?;
    if is_few {
        multiply(cpu, precision, [weight, input.view().transposed()], output.transposed(), write)
    } else {
        multiply(cpu, precision, [input.view(), weight.transposed()], output, write)
    }
}

pub(super) fn input_gradient(
    cpu: &Cpu,
    d_output: View,
    weight: &Buffer,
    d_input: &mut Buffer,
    write: Write,
) -> Result<()> {
    let _timer = timer("linear, input gradient", d_output.layout.rows, weight.shape);
    let (precision, weight) = operand(cpu, weight)?;
    multiply(cpu, precision, [d_output, weight], d_input.target(), write)
}

pub(super) fn weight_gradient(
    cpu: &Cpu,
    d_output: View,
    input: &Buffer,
    d_weight: &mut Option<Buffer>,
) -> Result<()> {
    let shape = Shape::new(d_output.layout.columns, input.shape.columns);
    let _timer = timer("linear, weight gradient", input.shape.rows, shape);
    let (d_weight, write) = match d_weight {
        Some(sum) => (sum, Write::Add),
        None => (d_weight.insert(Buffer::new(&cpu.arena, shape)?), Write::Replace),
    };
    if shape.rows <= THIN {
        multiply_thin(cpu, [d_output.transposed(), input.view()], d_weight.target(), write)
    } else if shape.columns <= THIN {
        multiply_thin(cpu, [input.view().transposed(), d_output], d_weight.target().transposed(), write)
    } else {
        multiply(cpu, cpu.precision, [d_output.transposed(), input.view()], d_weight.target(), write)
    }
}

fn is_thin(weight: Shape) -> bool {
    weight.rows.min(weight.columns) <= THIN
}

/// The precision of a weight's products, and the weight as they read it.
fn operand<'a>(cpu: &Cpu, weight: &'a Buffer) -> Result<(DType, View<'a>)> {
    Ok(if cpu.precision == DType::F32 || is_thin(weight.shape) {
        (DType::F32, weight.view())
    } else {
        (cpu.precision, weight.narrowed(&cpu.arena, cpu.isa)?.view())
    })
}

fn timer(name: &'static str, tokens: usize, weight: Shape) -> profile::Timer {
    profile::product(if is_thin(weight) { "linear, thin" } else { name }, tokens * weight.elements())
}
