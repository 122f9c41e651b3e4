//! Frozen matrices in NF4. One is widened for each product that reads it, and the wide copy is dropped again.

use rayon::prelude::*;

use super::Cuda;
use super::buffer::Buffer;
use super::compile::Family;
use super::grid::Grid;
use super::launch::arguments;
use crate::error::cuda::Result;
use crate::nf4::{self, BLOCK, Codes, LEVELS};
use crate::{DType, Shape};

pub(super) fn upload(cuda: &Cuda, values: &[f32], shape: Shape) -> Result<Buffer> {
    assert!(shape.columns.is_multiple_of(BLOCK));
    let (codes, scales): (Vec<Codes>, Vec<f32>) = values.par_chunks(BLOCK).map(nf4::quantise).unzip();
    Ok(Buffer::quantised(cuda.list(&codes)?, cuda.list(&[&LEVELS[..], &scales].concat())?, shape))
}

/// `None` for a buffer that isn't quantised.
pub(super) fn widened(cuda: &Cuda, weight: &Buffer, dtype: DType) -> Result<Option<Buffer>> {
    let Some(scales) = &weight.levels_and_scales else { return Ok(None) };
    let mut wide = Buffer::new(cuda, weight.shape, dtype)?;
    let arguments = arguments![&weight.block, scales, weight.shape.columns, &mut wide];
    cuda.launch("widen", (Family::Rows, "widen_nf4"), Grid::packs(weight.shape), arguments)?;
    Ok(Some(wide))
}
