//! Rotary position embeddings.

use super::Cuda;
use super::buffer::Buffer;
use super::compile::Family;
use super::grid::{Grid, PACK};
use super::launch::arguments;
use super::rows::Rows;
use crate::error::cuda::Result;
use crate::{DType, Heads, Rotation, Shape};

pub(super) fn angles(cuda: &Cuda, positions: &Rows, frequencies: &[f32], amplitude: f32) -> Result<Buffer> {
    let angles = Buffer::new(cuda, Shape::new(positions.numbers.len(), 2 * frequencies.len()), DType::F32)?;
    let list = cuda.list(frequencies)?;
    let arguments = arguments![&positions.block, &list, frequencies.len(), amplitude, &angles.block];
    cuda.launch(
        "rotary",
        (Family::Rotary, "rotary_angles"),
        Grid::new([angles.padded().rows, 1], 32),
        arguments,
    )?;
    Ok(angles)
}

pub(super) fn rotate(
    cuda: &Cuda,
    heads: Heads,
    angles: &Buffer,
    rotation: Rotation,
    qkv: &mut Buffer,
) -> Result<()> {
    assert!(angles.shape.columns <= heads.size && qkv.shape == Shape::new(angles.shape.rows, heads.width()));
    let sign = if rotation == Rotation::Forward { 1f32 } else { -1.0 };
    let half = angles.shape.columns / 2;
    let rotated = heads.query + heads.key_value;
    let grid = Grid::packs(Shape::new(qkv.padded().rows, rotated * half.next_multiple_of(PACK)));
    cuda.launch(
        "rotary",
        (Family::Rotary, "rotate"),
        grid,
        arguments![angles, half, rotated, heads.size, sign, heads.width(), qkv],
    )
}
