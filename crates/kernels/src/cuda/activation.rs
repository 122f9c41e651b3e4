//! Activations, gated or not.

use super::Cuda;
use super::buffer::Buffer;
use super::compile::Family;
use super::grid::Grid;
use super::launch::arguments;
use crate::error::cuda::Result;
use crate::{Activation, Nonlinearity};

pub(super) fn forward(cuda: &Cuda, activation: Activation, input: &Buffer) -> Result<Buffer> {
    let shape = activation.output_shape(input.shape);
    let (gate, [linear, cubic]) = gate(activation.function);
    let mut output = Buffer::new(cuda, shape, cuda.precision())?;
    let arguments =
        arguments![input, shape.columns, activation.gated, gate as u64, linear, cubic, &mut output];
    cuda.launch("activation", (Family::Activation, "activate"), Grid::packs(output.padded()), arguments)?;
    Ok(output)
}

pub(super) fn backward(
    cuda: &Cuda,
    activation: Activation,
    d_output: &mut Buffer,
    input: &mut Buffer,
) -> Result<()> {
    let shape = activation.output_shape(input.shape);
    let (gate, [linear, cubic]) = gate(activation.function);
    assert_eq!(d_output.shape, shape);
    let arguments = arguments![d_output, shape.columns, activation.gated, gate as u64, linear, cubic, input];
    cuda.launch(
        "activation, backward",
        (Family::Activation, "activate_backward"),
        Grid::packs(shape),
        arguments,
    )
}

pub(super) fn soft_cap(cuda: &Cuda, limit: f32, logits: &mut Buffer) -> Result<()> {
    logits.forget_derived();
    let arguments = arguments![limit, logits.shape.columns, logits.stride, logits.tagged_address()];
    cuda.launch("soft cap", (Family::Activation, "soft_cap"), Grid::packs(logits.padded()), arguments)
}

pub(super) fn soft_cap_backward(
    cuda: &Cuda,
    limit: f32,
    capped: &Buffer,
    gradient: &mut Buffer,
) -> Result<()> {
    assert_eq!(capped.shape, gradient.shape);
    gradient.forget_derived();
    let arguments =
        arguments![limit, capped, capped.shape.columns, gradient.stride, gradient.tagged_address()];
    cuda.launch("soft cap", (Family::Activation, "soft_cap_backward"), Grid::packs(capped.shape), arguments)
}

/// As in `activation.cu`.
enum Gate {
    Logistic,
    Normal,
    Alone,
}

/// With the logistic gate's linear and cubic coefficients.
fn gate(function: Nonlinearity) -> (Gate, [f32; 2]) {
    match function {
        Nonlinearity::Silu => (Gate::Logistic, [1.0, 0.0]),
        Nonlinearity::Sigmoid => (Gate::Alone, [1.0, 0.0]),
        Nonlinearity::Gelu => (Gate::Normal, [0.0; 2]),
        Nonlinearity::GeluTanh => (Gate::Logistic, [Nonlinearity::GELU_LINEAR, Nonlinearity::GELU_CUBIC]),
    }
}
