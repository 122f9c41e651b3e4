//! SiLU and GELU, gated or not.

use super::Cuda;
use super::buffer::Buffer;
use super::command::{Grid, arguments};
use super::compile::Family;
use super::error::Result;
use crate::{Activation, Nonlinearity, Shape};

pub(super) fn forward(cuda: &Cuda, activation: Activation, input: &Buffer) -> Result<Buffer> {
    let (shape, [linear, cubic]) = (output_shape(activation, input), coefficients(activation.function));
    let mut output = Buffer::new(cuda, shape, cuda.precision())?;
    let arguments = arguments![input, shape.columns, activation.gated, linear, cubic, &mut output];
    cuda.launch("activation", (Family::Activation, "activate"), Grid::packs(output.padded()), arguments)?;
    Ok(output)
}

pub(super) fn backward(
    cuda: &Cuda,
    activation: Activation,
    d_output: &Buffer,
    input: &mut Buffer,
) -> Result<()> {
    let (shape, [linear, cubic]) = (output_shape(activation, input), coefficients(activation.function));
    assert_eq!(d_output.shape, shape);
    let arguments = arguments![d_output, shape.columns, activation.gated, linear, cubic, input];
    cuda.launch(
        "activation, backward",
        (Family::Activation, "activate_backward"),
        Grid::packs(shape),
        arguments,
    )
}

fn output_shape(activation: Activation, input: &Buffer) -> Shape {
    Shape::new(input.shape.rows, input.shape.columns / if activation.gated { 2 } else { 1 })
}

/// As `activation.cu` takes them.
fn coefficients(function: Nonlinearity) -> [f32; 2] {
    match function {
        Nonlinearity::Silu => [1.0, 0.0],
        Nonlinearity::Gelu => [0.0, 0.0],
        Nonlinearity::GeluTanh => [Nonlinearity::GELU_LINEAR, Nonlinearity::GELU_CUBIC],
    }
}
