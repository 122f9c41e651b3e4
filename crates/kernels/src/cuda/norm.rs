//! Layer norm and RMS norm.

use super::buffer::Buffer;
use super::compile::Family;
use super::grid::{Grid, REDUCTION_THREADS};
use super::launch::arguments;
use super::{Cuda, rows};
use crate::error::cuda::Result;
use crate::{DType, Heads, Norm, NormKind, Shape};

/// The rows that one block takes backward, and sums the weight's gradient over.
const ROWS_IN_A_RUN: usize = 4;
const HEADS_IN_A_BLOCK: usize = 4;

/// With a residual the output is float32.
pub(super) fn forward(
    cuda: &Cuda,
    norm: Norm,
    [input, weight]: [&Buffer; 2],
    bias: Option<&Buffer>,
    residual: Option<&Buffer>,
) -> Result<Buffer> {
    let width = input.shape.columns;
    assert!(bias.into_iter().chain([weight]).all(|vector| vector.shape == Shape::new(1, width)));
    assert!(residual.is_none_or(|residual| residual.shape == input.shape));
    let mut output = Buffer::new(cuda, input.shape, residual.map_or(cuda.precision(), |_| DType::F32))?;
    let centres = norm.kind == NormKind::Layer;
    let offset = norm.kind.gain_offset();
    let arguments =
        arguments![input, weight, offset, bias, residual, width, centres, norm.epsilon, &mut output];
    let grid = Grid::block_for_each_row(input.padded(), REDUCTION_THREADS);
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
            norm.kind.gain_offset(),
            rows,
            columns,
            ROWS_IN_A_RUN,
            norm.kind == NormKind::Layer,
            norm.epsilon,
            d_input,
            narrow_copy,
            sums.as_mut()
        ];
        let grid = Grid::block_for_each_row(runs, REDUCTION_THREADS);
        cuda.launch("norm, backward", (Family::Norm, "norm_backward"), grid, arguments)
    })?;
    sums.zip(d_weight).map_or(Ok(()), |(sums, d_weight)| rows::add_row_sum(cuda, &sums, d_weight))
}

fn gains_shape(heads: Heads) -> Shape {
    Shape::new(1, if heads.key_value == 0 { heads.size } else { 2 * heads.size })
}

pub(super) fn heads_forward(
    cuda: &Cuda,
    norm: Norm,
    heads: Heads,
    qkv: &Buffer,
    weight: &Buffer,
) -> Result<Buffer> {
    assert!(qkv.shape.columns == heads.width() && weight.shape == gains_shape(heads));
    let Heads { query, key_value, size } = heads;
    let offset = norm.kind.gain_offset();
    let mut output = Buffer::new(cuda, qkv.shape, cuda.precision())?;
    let grid = Grid::new(
        [qkv.padded().rows, (query + 2 * key_value).div_ceil(HEADS_IN_A_BLOCK)],
        32 * HEADS_IN_A_BLOCK,
    );
    let arguments = arguments![qkv, weight, offset, query, key_value, size, norm.epsilon, &mut output];
    cuda.launch("norm of heads", (Family::Norm, "norm_heads"), grid, arguments)?;
    Ok(output)
}

pub(super) fn heads_backward(
    cuda: &Cuda,
    norm: Norm,
    heads: Heads,
    [qkv, weight]: [&Buffer; 2],
    gradient: &mut Buffer,
    d_weight: Option<&mut Buffer>,
) -> Result<()> {
    assert!(qkv.shape.columns == heads.width() && gradient.shape == qkv.shape);
    assert_eq!(weight.shape, gains_shape(heads));
    let Heads { query, key_value, size } = heads;
    let offset = norm.kind.gain_offset();
    let rows = qkv.shape.rows;
    let mut sums = d_weight
        .as_ref()
        .map(|_| Buffer::new(cuda, Shape::new(rows, weight.shape.columns), DType::F32))
        .transpose()?;
    let arguments =
        arguments![qkv, weight, offset, query, key_value, size, norm.epsilon, gradient, sums.as_mut()];
    cuda.launch(
        "norm of heads, backward",
        (Family::Norm, "norm_heads_backward"),
        Grid::new([rows, weight.shape.columns / size], 32),
        arguments,
    )?;
    sums.zip(d_weight).map_or(Ok(()), |(sums, d_weight)| rows::add_row_sum(cuda, &sums, d_weight))
}
