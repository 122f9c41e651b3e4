//! DeBERTa's attention.

use super::Cuda;
use super::buffer::Buffer;
use super::compile::Family;
use super::grid::{Grid, WARP};
use super::launch::arguments;
use crate::error::cuda::Result;
use crate::{Distances, Heads, Shape};

pub(super) fn forward(
    cuda: &Cuda,
    heads: Heads,
    distances: Distances,
    [qkv, positions]: [&Buffer; 2],
) -> Result<Buffer> {
    let texts =
        distances.texts().flat_map(|text| text.clone().map(move |_| [text.start as u32, text.end as u32]));
    let texts = Vec::from_iter(texts);
    let middle = distances.rows.len() / 2;
    assert!(
        qkv.shape == Shape::new(texts.len(), 3 * heads.query_width())
            && positions.shape.columns == heads.width()
    );
    assert!(distances.lengths.iter().all(|&length| length <= middle + 1));
    assert!(distances.rows.iter().all(|&row| (row as usize) < positions.shape.rows));

    let mut output = Buffer::new(cuda, Shape::new(texts.len(), heads.query_width()), cuda.precision())?;
    let grid =
        Grid { shared_bytes: heads.size * size_of::<f32>(), ..Grid::new([texts.len(), heads.query], WARP) };
    let [texts, rows] = [cuda.list(&texts)?, cuda.list(distances.rows)?];
    let sharpness = Distances::sharpness(heads);
    let arguments =
        arguments![&texts, &rows, middle, qkv, positions, heads.query, heads.size, sharpness, &mut output];
    cuda.launch("attention, relative", (Family::RelativeAttention, "relative_attention"), grid, arguments)?;
    Ok(output)
}
