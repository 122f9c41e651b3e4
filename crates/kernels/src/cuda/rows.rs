//! Moving, adding and summing rows.

use super::Cuda;
use super::arena::Block;
use super::buffer::{Buffer, ROW_MULTIPLE};
use super::compile::Family;
use super::grid::{Grid, PACK, REDUCTION_THREADS};
use super::launch::arguments;
use crate::error::cuda::Result;
use crate::{DType, Shape};

/// Pads a list of rows, as in `common.cuh`.
pub(super) const NONE: u32 = u32::MAX;
/// A longer sum is made in rounds, so that many blocks share it.
const ROWS_IN_A_SUM: usize = 256;
/// The columns and threads of one of `sum_rows`' blocks.
const SUM_BLOCK: (usize, usize) = (8 * PACK, 256);

pub struct Rows {
    pub(super) block: Block,
    pub(super) numbers: Vec<u32>,
}

impl Rows {
    pub(super) fn new(cuda: &Cuda, numbers: &[u32]) -> Result<Self> {
        let mut padded = numbers.to_vec();
        padded.resize(numbers.len().next_multiple_of(ROW_MULTIPLE), NONE);
        Ok(Self { block: cuda.list(&padded)?, numbers: numbers.to_vec() })
    }

    /// The device would not notice.
    pub(super) fn assert_within(&self, buffer: &Buffer) {
        assert!(self.numbers.iter().all(|&row| (row as usize) < buffer.shape.rows));
    }
}

/// In float32, since gathered rows may be a residual stream.
pub(super) fn gather(cuda: &Cuda, source: &Buffer, rows: &Rows) -> Result<Buffer> {
    rows.assert_within(source);
    let width = source.shape.columns;
    let mut output = Buffer::new(cuda, Shape::new(rows.numbers.len(), width), DType::F32)?;
    let grid = Grid::packs(output.padded());
    cuda.launch(
        "gather",
        (Family::Rows, "gather"),
        grid,
        arguments![source, &rows.block, width, &mut output],
    )?;
    Ok(output)
}

pub(super) fn scatter_add(cuda: &Cuda, source: &Buffer, rows: &Rows, target: &mut Buffer) -> Result<()> {
    rows.assert_within(target);
    let shape = source.shape;
    assert_eq!(shape, Shape::new(rows.numbers.len(), target.shape.columns));
    let mut moves: Vec<[u32; 2]> = rows.numbers.iter().zip(0..).map(|(&to, from)| [to, from]).collect();
    moves.sort_unstable();
    let moves = cuda.list(&moves)?;
    let arguments = arguments![source, &moves, shape.rows, shape.columns, target];
    cuda.launch("scatter", (Family::Rows, "scatter_add"), Grid::packs(shape), arguments)
}

pub(super) fn add(
    cuda: &Cuda,
    source: &Buffer,
    factor: f32,
    first_column: usize,
    target: &mut Buffer,
) -> Result<()> {
    let width = source.shape.columns;
    assert!(source.shape.rows == target.shape.rows && first_column + width <= target.shape.columns);
    target.forget_derived();
    let [from, to] = [source, target].map(Buffer::tagged_address);
    let arguments =
        arguments![from, source.stride, 0u64, factor, width, true, to, target.stride, first_column];
    cuda.launch("add", (Family::Rows, "transfer"), Grid::packs(source.padded()), arguments)
}

pub(super) fn add_to_each(cuda: &Cuda, row: &Buffer, target: &mut Buffer) -> Result<()> {
    let width = target.shape.columns;
    let grid = Grid::packs(target.padded());
    assert_eq!(row.shape, Shape::new(1, width));
    // With no distance between the source's rows, each is its first.
    let arguments = arguments![row, 0u64, 0u64, 1f32, width, true, target, width, 0u64];
    cuda.launch("add", (Family::Rows, "transfer"), grid, arguments)
}

pub(super) fn add_row_sum(cuda: &Cuda, source: &Buffer, target: &mut Buffer) -> Result<()> {
    let Shape { rows, columns } = source.shape;
    assert_eq!(target.shape, Shape::new(1, columns));
    let sum_into = |sums: &mut Buffer, adds: bool| {
        let grid = Grid::new([sums.shape.rows, columns.div_ceil(SUM_BLOCK.0)], SUM_BLOCK.1);
        let arguments = arguments![source, rows, columns, ROWS_IN_A_SUM, adds, sums];
        cuda.launch("sum of rows", (Family::Rows, "sum_rows"), grid, arguments)
    };
    if rows <= ROWS_IN_A_SUM {
        return sum_into(target, true);
    }
    let mut sums = Buffer::new(cuda, Shape::new(rows.div_ceil(ROWS_IN_A_SUM), columns), DType::F32)?;
    sum_into(&mut sums, false)?;
    add_row_sum(cuda, &sums, target)
}

pub(super) fn copy(cuda: &Cuda, source: &Buffer, [from, to]: [&Rows; 2], target: &mut Buffer) -> Result<()> {
    from.assert_within(source);
    to.assert_within(target);
    let shape = Shape::new(from.numbers.len(), target.shape.columns);
    assert!(to.numbers.len() == shape.rows && shape.columns <= source.shape.columns);
    let arguments = arguments![source, source.shape.columns, &from.block, &to.block, shape.columns, target];
    cuda.launch("copy", (Family::Rows, "copy_rows"), Grid::packs(shape), arguments)
}

pub(super) fn scale(cuda: &Cuda, factors: &[f32], target: &mut Buffer) -> Result<()> {
    let shape = target.shape;
    assert_eq!(factors.len(), shape.rows);
    let factors = cuda.list(factors)?;
    let arguments = arguments![&factors, shape.columns, target];
    cuda.launch("scale rows", (Family::Rows, "scale_rows"), Grid::packs(shape), arguments)
}

pub(super) fn dots(cuda: &Cuda, a: &Buffer, b: &Buffer) -> Result<Vec<f32>> {
    assert_eq!(a.shape, b.shape);
    let dots = cuda.allocate(a.shape.rows * size_of::<f32>())?;
    let grid = Grid::block_for_each_row(a.shape, REDUCTION_THREADS);
    cuda.launch("row dots", (Family::Rows, "row_dots"), grid, arguments![a, b, a.shape.columns, &dots])?;
    cuda.queue().read(&dots, a.shape.rows)
}
