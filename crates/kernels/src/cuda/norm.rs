//! Layer norm and RMS norm.

use super::buffer::Buffer;
use super::command::{Grid, arguments};
use super::compile::Family;
use super::error::Result;
use super::{Cuda, rows};
use crate::{DType, Norm, NormKind, Shape};

const MOST_THREADS: usize = 512;
/// The rows that one block takes backward, and sums the weight's gradient over.
const ROWS_IN_A_RUN: usize = 4;

pub(super) fn forward(
    cuda: &Cuda,
    norm: Norm,
    input: &Buffer,
    weight: &Buffer,
    bias: Option<&Buffer>,
) -> Result<Buffer> {
    let width = input.shape.columns;
    assert!(bias.into_iter().chain([weight]).all(|vector| vector.shape == Shape::new(1, width)));
    let mut output = Buffer::new(cuda, input.shape, cuda.precision())?;
    let arguments =
        arguments![input, weight, bias, width, norm.kind == NormKind::Layer, norm.epsilon, &mut output];
    let grid = Grid::block_for_each_row(input.padded(), MOST_THREADS);
    cuda.launch("norm", (Family::Norm, "norm_forward"), grid, arguments)?;
    Ok(output)
}

pub(super) fn backward(
    cuda: &Cuda,
    norm: Norm,
    [d_output, input, weight]: [&Buffer; 3],
    d_input: &mut Buffer,
    d_weight: Option<&mut Buffer>,
) -> Result<()> {
    let Shape { rows, columns } = input.shape;
    assert!(
        d_output.shape == input.shape
            && d_input.shape == input.shape
            && weight.shape == Shape::new(1, columns)
    );
    let runs = Shape::new(rows.div_ceil(ROWS_IN_A_RUN), columns);
    let mut sums = d_weight.as_ref().map(|_| Buffer::new(cuda, runs, DType::F32)).transpose()?;
    d_input.update(|d_input, narrow_copy| {
        let arguments = arguments![
            d_output,
            input,
            weight,
            rows,
            columns,
            ROWS_IN_A_RUN,
            norm.kind == NormKind::Layer,
            norm.epsilon,
            d_input,
            narrow_copy,
            sums.as_mut()
        ];
        let grid = Grid::block_for_each_row(runs, MOST_THREADS);
        cuda.launch("norm, backward", (Family::Norm, "norm_backward"), grid, arguments)
    })?;
    sums.zip(d_weight).map_or(Ok(()), |(sums, d_weight)| rows::add_row_sum(cuda, &sums, d_weight))
}
