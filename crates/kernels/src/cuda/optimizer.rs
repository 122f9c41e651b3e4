//! The gradient's norm and AdamW.

use super::Cuda;
use super::buffer::Buffer;
use super::compile::Family;
use super::grid::{Grid, PACK, REDUCTION_THREADS};
use super::launch::arguments;
use crate::AdamW;
use crate::error::cuda::Result;
use crate::operands::AdamWFactors;

/// The values that one block sums in float32. The host sums the pieces in float64.
const PIECE: usize = 1 << 17;

pub(super) fn sum_of_squares(cuda: &Cuda, buffers: &[&Buffer]) -> Result<f64> {
    let pieces_of = |buffer: &&Buffer| {
        let values = buffer.tagged_address();
        let length = buffer.shape.elements();
        (0..length).step_by(PIECE).map(move |start| [values, start as u64, PIECE.min(length - start) as u64])
    };
    let pieces: Vec<[u64; 3]> = buffers.iter().flat_map(pieces_of).collect();
    let list = cuda.list(&pieces)?;
    let sums = cuda.allocate(pieces.len() * size_of::<f32>())?;
    let grid = Grid::new([pieces.len(), 1], REDUCTION_THREADS);
    cuda.launch("gradient norm", (Family::Optimizer, "sum_of_squares"), grid, arguments![&list, &sums])?;
    Ok(cuda.queue().read::<f32>(&sums, pieces.len())?.into_iter().map(f64::from).sum())
}

pub(super) fn adamw(
    cuda: &Cuda,
    update: AdamW,
    gradient: &Buffer,
    [first, second]: &mut [Buffer; 2],
    weight: &mut Buffer,
) -> Result<()> {
    assert!([gradient.shape, first.shape, second.shape] == [weight.shape; 3]);
    let length = weight.shape.elements();
    let [beta1, beta2] = update.betas;
    let AdamWFactors { decay, rate, unbias } = update.factors();
    weight.update(|weight, narrow_copy| {
        let arguments = arguments![
            gradient,
            length,
            update.gradient_scale as f32,
            beta1 as f32,
            (1.0 - beta1) as f32,
            beta2 as f32,
            (1.0 - beta2) as f32,
            decay,
            rate,
            unbias,
            update.epsilon as f32,
            first,
            second,
            weight,
            narrow_copy
        ];
        cuda.launch(
            "AdamW",
            (Family::Optimizer, "adamw"),
            Grid::thread_for_each(length.div_ceil(PACK)),
            arguments,
        )
    })
}
