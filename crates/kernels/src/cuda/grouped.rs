//! Products in which each group of rows has a matrix of its own, as experts do. They are one launch of pistar's own
//! kernel, since cuBLAS would take a launch for each group, and a search for each new number of rows.

use std::ops::Range;

use super::Cuda;
use super::buffer::Buffer;
use super::compile::Family;
use super::grid::Grid;
use super::launch::arguments;
use crate::Shape;
use crate::error::cuda::Result;
use crate::operands::group_ranges;

/// A block's part of the output, and its threads, as in `grouped.cu`.
const TILE: Shape = Shape { rows: 64, columns: 128 };
const THREADS: usize = 128;
/// Two stages of both tiles, in which a row or a column has at most five chunks of 16 bytes.
const SHARED_BYTES: usize = 2 * (TILE.rows + TILE.columns) * 5 * 16;

/// As in `grouped.cu`: the first elements of the left factor, the right one and the output, the rows, and the depth.
type Band = [usize; 5];

/// Each band's first row and its number of rows.
fn bands(rows: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    rows.clone().step_by(TILE.rows).map(move |first| (first, TILE.rows.min(rows.end - first)))
}

pub(super) fn forward(cuda: &Cuda, groups: &[usize], input: &Buffer, weight: &Buffer) -> Result<Buffer> {
    assert_eq!(input.shape.columns, weight.shape.columns);
    by_weights(cuda, ("experts", "grouped_linear"), groups, [input, weight], weight.shape.rows / groups.len())
}

pub(super) fn input_gradient(
    cuda: &Cuda,
    groups: &[usize],
    d_output: &Buffer,
    weight: &Buffer,
) -> Result<Buffer> {
    assert_eq!(d_output.shape.columns * groups.len(), weight.shape.rows);
    let kernel = ("experts, input gradient", "grouped_input_gradient");
    by_weights(cuda, kernel, groups, [d_output, weight], weight.shape.columns)
}

fn by_weights(
    cuda: &Cuda,
    kernel: (&'static str, &'static str),
    groups: &[usize],
    [left, weight]: [&Buffer; 2],
    columns: usize,
) -> Result<Buffer> {
    assert_eq!(left.shape.rows, groups.iter().sum::<usize>());
    let depth = left.shape.columns;
    let mut all = Vec::new();
    for (rows, matrix) in group_ranges(groups, weight.shape) {
        let right = matrix.start * weight.shape.columns;
        all.extend(bands(rows).map(|(first, rows)| [first * depth, right, first * columns, rows, depth]));
    }
    let mut output = Buffer::new(cuda, Shape::new(left.shape.rows, columns), cuda.precision())?;
    launch(cuda, kernel, &all, [left, weight], &mut output)?;
    Ok(output)
}

pub(super) fn weight_gradient(
    cuda: &Cuda,
    groups: &[usize],
    [d_output, input]: [&Buffer; 2],
    d_weight: &mut Buffer,
) -> Result<()> {
    let outputs = d_output.shape.columns;
    let inputs = input.shape.columns;
    assert!(input.shape.rows == groups.iter().sum::<usize>() && d_output.shape.rows == input.shape.rows);
    assert_eq!(d_weight.shape, Shape::new(groups.len() * outputs, inputs));
    let mut all = Vec::new();
    for (tokens, matrix) in group_ranges(groups, d_weight.shape) {
        all.extend(bands(0..outputs).map(|(first, rows)| {
            let left = tokens.start * outputs + first;
            [left, tokens.start * inputs, (matrix.start + first) * inputs, rows, tokens.len()]
        }));
    }
    launch(cuda, ("experts, weight gradient", "grouped_weight_gradient"), &all, [d_output, input], d_weight)
}

fn launch(
    cuda: &Cuda,
    (label, kernel): (&'static str, &'static str),
    bands: &[Band],
    [left, right]: [&Buffer; 2],
    output: &mut Buffer,
) -> Result<()> {
    let list = cuda.list(&Vec::from_iter(bands.as_flattened().iter().map(|&word| word as u64)))?;
    let [left, right] = [left.operand(cuda)?, right.operand(cuda)?];
    let columns = output.shape.columns;
    let grid = Grid {
        shared_bytes: SHARED_BYTES,
        ..Grid::new([bands.len(), columns.div_ceil(TILE.columns)], THREADS)
    };
    let arguments = arguments![&list, &left.block, left.stride, &right.block, right.stride, columns, output];
    cuda.launch(label, (Family::Grouped(cuda.precision()), kernel), grid, arguments)
}
