//! Linear layers, forward and backward.

use std::ops::Range;

use rayon::prelude::*;

use super::Cpu;
use super::buffer::Buffer;
use super::matmul::{multiply, multiply_thin};
use super::rows::add_row;
use super::view::{Layout, Target, View, Write};
use crate::{DType, Result, Shape, profile};

/// Up to this many tokens, it is cheaper to pack the tokens and stream the weights where they lie than to
/// pack the weights. That is why decoding needs no packed copy of the model.
const FEW_TOKENS: usize = 256;
/// The same for a weight with no side shorter than `LARGE_SIDE`, beside which the tokens and the results are small.
const FEW_TOKENS_FOR_A_LARGE_WEIGHT: usize = 1024;
const LARGE_SIDE: usize = 1024;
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
    let name = if is_few(input.view(), weight.view()) { "linear, few tokens" } else { "linear" };
    let _timer = timer(name, input.shape.rows, weight.shape);
    Weight::of(cpu, weight, weight.shape)?.forward(cpu, input.view(), output, write)
}

pub(super) fn input_gradient(
    cpu: &Cpu,
    d_output: View,
    weight: &Buffer,
    d_input: &mut Buffer,
    write: Write,
) -> Result<()> {
    let _timer = timer("linear, input gradient", d_output.layout.rows, weight.shape);
    Weight::of(cpu, weight, weight.shape)?.backward(cpu, d_output, d_input.target(), write)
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
    add_weight_gradient(cpu, [d_output, input.view()], d_weight.target(), write)
}

pub(super) fn add_weight_gradient(
    cpu: &Cpu,
    [d_output, input]: [View; 2],
    d_weight: Target,
    write: Write,
) -> Result<()> {
    if d_output.layout.columns <= THIN {
        multiply_thin(cpu, [d_output.transposed(), input], d_weight, write)
    } else if input.layout.columns <= THIN {
        multiply_thin(cpu, [input.transposed(), d_output], d_weight.transposed(), write)
    } else {
        multiply(cpu, cpu.precision, [d_output.transposed(), input], d_weight, write)
    }
}

/// A weight as its products read it.
#[derive(Clone, Copy)]
pub(super) struct Weight<'a> {
    view: View<'a>,
    precision: DType,
}

impl<'a> Weight<'a> {
    /// `used` is the shape of as much of it as one product takes.
    pub fn of(cpu: &Cpu, weight: &'a Buffer, used: Shape) -> Result<Self> {
        Ok(if cpu.precision == DType::F32 || is_thin(used) {
            Self { view: weight.view(), precision: DType::F32 }
        } else {
            Self { view: weight.narrowed(&cpu.arena, cpu.isa)?.view(), precision: cpu.precision }
        })
    }

    pub fn rows(self, rows: Range<usize>) -> Self {
        Self { view: self.view.part(rows, 0..self.view.layout.columns), ..self }
    }

    pub fn forward(self, cpu: &Cpu, input: View, output: Target, write: Write) -> Result<()> {
        if is_few(input, self.view) {
            multiply(cpu, self.precision, [self.view, input.transposed()], output.transposed(), write)
        } else {
            multiply(cpu, self.precision, [input, self.view.transposed()], output, write)
        }
    }

    pub fn backward(self, cpu: &Cpu, d_output: View, d_input: Target, write: Write) -> Result<()> {
        multiply(cpu, self.precision, [d_output, self.view], d_input, write)
    }
}

fn is_few(input: View, weight: View) -> bool {
    let few = match weight.layout {
        // A transposed result is slow to write, which only a long sum makes up for.
        Layout { columns: ..=THIN, .. } => 0,
        Layout { rows: ..=THIN, .. } => THIN,
        Layout { rows: LARGE_SIDE.., columns: LARGE_SIDE.., .. } => FEW_TOKENS_FOR_A_LARGE_WEIGHT,
        _ => FEW_TOKENS,
    };
    input.layout.rows <= few
}

fn is_thin(weight: Shape) -> bool {
    weight.rows.min(weight.columns) <= THIN
}

pub(super) fn timer(name: &'static str, tokens: usize, weight: Shape) -> profile::Timer {
    profile::product(if is_thin(weight) { "linear, thin" } else { name }, tokens * weight.elements())
}
