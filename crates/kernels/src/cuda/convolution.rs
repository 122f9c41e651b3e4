//! A short causal convolution of each column.

use super::buffer::Buffer;
use super::compile::Family;
use super::grid::Grid;
use super::launch::arguments;
use super::rows::Rows;
use super::tree::starts_of;
use super::{Cuda, rows};
use crate::error::cuda::Result;
use crate::{DType, Shape, Tap};

/// The rows that one thread sums the weight's gradient over.
const ROWS_IN_A_RUN: usize = 64;

/// The taps of a row, and the output's shape. The device would not notice a tap out of bounds.
fn sizes(taps: &Rows, [input, weight]: [&Buffer; 2], history: Option<&Buffer>) -> (usize, Shape) {
    let length = taps.numbers.len() / input.shape.rows;
    let width = weight.shape.columns / length;
    assert!(width <= input.shape.columns && history.is_none_or(|history| history.shape.columns == width));
    assert!(taps.numbers.iter().all(|&tap| match tap.into() {
        Tap::Nothing => true,
        Tap::Input(row) => (row as usize) < input.shape.rows,
        Tap::History(row) => history.is_some_and(|history| (row as usize) < history.shape.rows),
    }));
    (length, Shape::new(input.shape.rows, width))
}

pub(super) fn forward(
    cuda: &Cuda,
    taps: &Rows,
    [input, weight]: [&Buffer; 2],
    history: Option<&Buffer>,
) -> Result<Buffer> {
    let (length, shape) = sizes(taps, [input, weight], history);
    let mut output = Buffer::new(cuda, shape, cuda.precision())?;
    let arguments = arguments![
        &taps.block,
        length,
        input,
        input.shape.columns,
        history,
        weight,
        shape.columns,
        &mut output
    ];
    cuda.launch("convolution", (Family::Convolution, "convolve"), Grid::packs(shape), arguments)?;
    Ok(output)
}

pub(super) fn backward(
    cuda: &Cuda,
    taps: &Rows,
    [d_output, input, weight]: [&Buffer; 3],
    d_weight: Option<&mut Buffer>,
) -> Result<Buffer> {
    const LABEL: &str = "convolution, backward";
    let (length, shape) = sizes(taps, [input, weight], None);
    let Shape { rows, columns } = shape;
    assert_eq!(d_output.shape, shape);
    let readers = Tap::readers(&taps.numbers, rows);
    let readers =
        cuda.list(&[starts_of(rows + 1, readers.iter().map(Vec::len)), readers.concat()].concat())?;
    let mut d_input = Buffer::new(cuda, shape, cuda.precision())?;
    let arguments = arguments![&readers, length, d_output, weight, columns, &mut d_input];
    cuda.launch(LABEL, (Family::Convolution, "convolve_backward"), Grid::packs(shape), arguments)?;

    if let Some(d_weight) = d_weight {
        let runs = rows.div_ceil(ROWS_IN_A_RUN);
        let mut sums = Buffer::new(cuda, Shape::new(runs, length * columns), DType::F32)?;
        let input_width = input.shape.columns;
        let arguments = arguments![
            &taps.block,
            length,
            rows,
            ROWS_IN_A_RUN,
            d_output,
            input,
            input_width,
            columns,
            &mut sums
        ];
        let grid = Grid::packs(Shape::new(runs * length, columns));
        cuda.launch(LABEL, (Family::Convolution, "convolution_weight_gradient"), grid, arguments)?;
        rows::add_row_sum(cuda, &sums, d_weight)?;
    }
    Ok(d_input)
}
