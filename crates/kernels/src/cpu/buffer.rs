//! A matrix in the arena, and its rows shared out between threads.

use half::bf16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::arena::{Arena, Block};
use super::view::{Elements, Target, View};
use crate::{DType, Result, Shape};

/// Fewer elements than this are not worth handing to another thread.
pub(super) const TASK_ELEMENTS: usize = 16 * 1024;

pub struct Buffer {
    block: Block,
    pub(super) shape: Shape,
    /// Float32, or bfloat16 for a frozen matrix.
    pub(super) dtype: DType,
}

impl Buffer {
    /// With whatever values the memory held.
    pub(super) fn new(arena: &Arena, shape: Shape) -> Result<Self> {
        Ok(Self { block: arena.take(shape.elements())?, shape, dtype: DType::F32 })
    }

    pub(super) fn zeros(arena: &Arena, shape: Shape) -> Result<Self> {
        let mut buffer = Self::new(arena, shape)?;
        buffer.par_pieces().for_each(|piece| piece.fill(0.0));
        Ok(buffer)
    }

    pub(super) fn from_values(arena: &Arena, values: &[f32], shape: Shape, dtype: DType) -> Result<Self> {
        assert_eq!(values.len(), shape.elements());
        let pieces = values.par_chunks(TASK_ELEMENTS);
        // Only matrices are worth narrowing, and only bfloat16 widens for free.
        if dtype == DType::BF16 && shape.rows > 1 {
            let mut block = arena.take(values.len().div_ceil(2))?;
            let narrow = &mut bytemuck::cast_slice_mut::<f32, bf16>(&mut block)[..values.len()];
            narrow
                .par_chunks_mut(TASK_ELEMENTS)
                .zip(pieces)
                .for_each(|(to, from)| to.convert_from_f32_slice(from));
            return Ok(Self { block, shape, dtype });
        }
        let mut buffer = Self::new(arena, shape)?;
        buffer.par_pieces().zip(pieces).for_each(|(to, from)| to.copy_from_slice(from));
        Ok(buffer)
    }

    pub(super) fn elements(&self) -> Elements<'_> {
        match self.dtype {
            DType::BF16 => Elements::Bf16(&bytemuck::cast_slice(&self.block)[..self.shape.elements()]),
            DType::F32 | DType::F16 => Elements::F32(self.values()),
        }
    }

    pub(super) fn values(&self) -> &[f32] {
        assert_eq!(self.dtype, DType::F32);
        &self.block
    }

    pub(super) fn values_mut(&mut self) -> &mut [f32] {
        assert_eq!(self.dtype, DType::F32);
        &mut self.block
    }

    pub(super) fn row(&self, row: usize) -> &[f32] {
        &self.values()[row * self.shape.columns..][..self.shape.columns]
    }

    pub(super) fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let columns = self.shape.columns;
        &mut self.values_mut()[row * columns..][..columns]
    }

    /// Numbered rows, shared among threads in runs that are worth the trouble.
    pub(super) fn par_rows(&mut self) -> impl IndexedParallelIterator<Item = (usize, &mut [f32])> {
        let columns = self.shape.columns;
        self.values_mut().par_chunks_mut(columns).enumerate().with_min_len(TASK_ELEMENTS.div_ceil(columns))
    }

    /// The values in pieces of `TASK_ELEMENTS`, for operations that don't care about rows.
    pub(super) fn par_pieces(&mut self) -> impl IndexedParallelIterator<Item = &mut [f32]> {
        self.values_mut().par_chunks_mut(TASK_ELEMENTS)
    }

    pub(super) fn view(&self) -> View<'_> {
        View::new(self.elements(), self.shape)
    }

    pub(super) fn target(&mut self) -> Target<'_> {
        let shape = self.shape;
        Target::new(self.values_mut(), shape)
    }
}
