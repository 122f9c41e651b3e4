//! Drawing tokens on the device: only they and their log-probabilities come back.

use super::Cuda;
use super::buffer::{Buffer, ROW_MULTIPLE};
use super::compile::Family;
use super::grid::Grid;
use super::launch::arguments;
use super::rows::NONE;
use crate::error::cuda::Result;
use crate::operands::sharpness_at;
use crate::{Draw, Sampled, Shape, Truncation};

/// `draw_from_all` narrows its search by the number of warps, so it needs at least two.
const THREADS: std::ops::RangeInclusive<usize> = 64..=1024;

pub(super) fn sample(
    cuda: &Cuda,
    temperature: f64,
    truncation: Truncation,
    draws: &[Draw],
    logits: &Buffer,
) -> Result<Vec<Sampled>> {
    assert!(draws.iter().all(|draw| (draw.row as usize) < logits.shape.rows));
    let width = logits.shape.columns;
    let widened = logits.widened(cuda)?;
    let top_k = truncation.top_k.filter(|keep| (1..width).contains(keep)).unwrap_or(width);
    let mut padded: Vec<[u64; 2]> =
        draws.iter().map(|draw| [draw.row.into(), draw.uniform.to_bits()]).collect();
    padded.resize(draws.len().next_multiple_of(ROW_MULTIPLE), [NONE.into(), 0]);
    let list = cuda.list(&padded)?;
    let sampled = cuda.allocate(size_of_val(padded.as_slice()))?;

    let grid = Grid::block_for_each_row(Shape::new(padded.len(), width), *THREADS.end());
    let logits = widened.as_ref().unwrap_or(logits);
    let top_p = truncation.top_p.unwrap_or(1.0);
    cuda.launch(
        "sample",
        (Family::Sample, "sample"),
        Grid { threads: grid.threads.max(*THREADS.start()), ..grid },
        arguments![
            logits.tagged_address(),
            logits.stride,
            width,
            sharpness_at(temperature),
            top_k,
            top_p,
            &list,
            &sampled
        ],
    )?;
    let sampled: Vec<[u64; 2]> = cuda.queue().read(&sampled, draws.len())?;
    let unpack =
        |[token, log_prob]: [u64; 2]| Sampled { token: token as u32, log_prob: f64::from_bits(log_prob) };
    Ok(sampled.into_iter().map(unpack).collect())
}
