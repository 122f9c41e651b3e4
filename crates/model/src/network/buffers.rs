//! Small operations on buffers that several modules make from the back end's own.

use std::ops::Range;

use pistar_kernels::{Backend, Shape};

use crate::error::Result;

/// A copy of some columns.
pub(super) fn part<B: Backend>(backend: &B, buffer: &B::Buffer, columns: Range<usize>) -> Result<B::Buffer> {
    Ok(backend.columns(buffer, 1.0, columns)?)
}

/// A copy that is fit to be a product's factor, and so may be rounded.
pub(super) fn scaled_factor<B: Backend>(backend: &B, buffer: &B::Buffer, factor: f32) -> Result<B::Buffer> {
    Ok(backend.columns(buffer, factor, 0..backend.shape(buffer).columns)?)
}

/// A copy in float32, as the residual stream needs.
pub(super) fn scaled_copy<B: Backend>(backend: &B, buffer: &B::Buffer, factor: f32) -> Result<B::Buffer> {
    let mut copy = backend.zeros(backend.shape(buffer))?;
    backend.add(buffer, factor, 0, &mut copy)?;
    Ok(copy)
}

pub(super) fn scaled<B: Backend>(backend: &B, buffer: B::Buffer, factor: f32) -> Result<B::Buffer> {
    if factor == 1.0 { Ok(buffer) } else { scaled_copy(backend, &buffer, factor) }
}

/// The buffers side by side.
pub(super) fn joined<B: Backend>(backend: &B, parts: &[&B::Buffer]) -> Result<B::Buffer> {
    let width = |part: &&B::Buffer| backend.shape(part).columns;
    let mut whole = backend.zeros(Shape::new(backend.shape(parts[0]).rows, parts.iter().map(width).sum()))?;
    let mut first = 0;
    for part in parts {
        backend.add(part, 1.0, first, &mut whole)?;
        first += width(part);
    }
    Ok(whole)
}

/// Undoes `joined` for two parts of one width.
pub(super) fn halves<B: Backend>(backend: &B, whole: &B::Buffer) -> Result<[B::Buffer; 2]> {
    let half = backend.shape(whole).columns / 2;
    Ok([part(backend, whole, 0..half)?, part(backend, whole, half..2 * half)?])
}

/// The gradient of all the rows, from that of the ones that were gathered.
pub(super) fn gather_backward<B: Backend>(
    backend: &B,
    d_gathered: &B::Buffer,
    rows: &B::Rows,
    all_rows: usize,
) -> Result<B::Buffer> {
    let mut d_all = backend.zeros(Shape::new(all_rows, backend.shape(d_gathered).columns))?;
    backend.scatter_add(d_gathered, rows, &mut d_all)?;
    Ok(d_all)
}
