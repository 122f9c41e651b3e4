//! A matrix in the arena, and its rows shared out between threads.

use std::sync::OnceLock;

use half::bf16;
use rayon::prelude::*;

use super::arena::{Arena, Block};
use super::quantised;
use super::simd::Isa;
use super::simd::vectorized;
use super::view::{Elements, Target, View, narrowed};
use crate::nf4::{BLOCK, Codes};
use crate::{DType, Result, Shape, Source, Storage};

/// Fewer elements than this are not worth handing to another thread.
pub(super) const TASK_ELEMENTS: usize = 16 * 1024;

const FLOAT32: Storage = Storage::Exact(DType::F32);
const BFLOAT16: Storage = Storage::Exact(DType::BF16);
/// The floats that a block's codes take.
const CODE_FLOATS: usize = size_of::<Codes>() / size_of::<f32>();

pub struct Buffer {
    block: Block,
    pub(super) shape: Shape,
    /// Float32, except for a frozen matrix.
    pub(super) storage: Storage,
    /// A float32 weight in bfloat16, made when a product first needs that.
    narrow_copy: OnceLock<Box<Buffer>>,
}

impl Buffer {
    /// With whatever values the memory held.
    pub(super) fn new(arena: &Arena, shape: Shape) -> Result<Self> {
        Self::stored_as(arena, shape, FLOAT32, shape.elements())
    }

    fn stored_as(arena: &Arena, shape: Shape, storage: Storage, floats: usize) -> Result<Self> {
        Ok(Self { block: arena.take(floats)?, shape, storage, narrow_copy: OnceLock::new() })
    }

    pub(super) fn zeros(arena: &Arena, shape: Shape) -> Result<Self> {
        let mut buffer = Self::new(arena, shape)?;
        buffer.par_pieces().for_each(|piece| piece.fill(0.0));
        Ok(buffer)
    }

    pub(super) fn from_source(
        arena: &Arena,
        isa: Isa,
        source: Source,
        shape: Shape,
        storage: Storage,
    ) -> Result<Self> {
        let length = shape.elements();
        let fetch = |piece: usize, scratch: &mut Vec<f32>| {
            scratch.resize(TASK_ELEMENTS.min(length - piece * TASK_ELEMENTS), 0.0);
            source(piece * TASK_ELEMENTS, scratch);
        };
        match storage {
            // Only matrices are worth narrowing, and only bfloat16 widens for free.
            BFLOAT16 if shape.rows > 1 => {
                let mut buffer = Self::stored_as(arena, shape, storage, length.div_ceil(2))?;
                let pieces =
                    bytemuck::cast_slice_mut(&mut buffer.block)[..length].par_chunks_mut(TASK_ELEMENTS);
                pieces.enumerate().for_each_init(Vec::new, |scratch, (piece, narrow)| {
                    fetch(piece, scratch);
                    narrow_all(isa, scratch, narrow);
                });
                Ok(buffer)
            }
            Storage::Exact(_) => {
                let mut buffer = Self::new(arena, shape)?;
                buffer
                    .par_pieces()
                    .enumerate()
                    .for_each(|(piece, values)| source(piece * TASK_ELEMENTS, values));
                Ok(buffer)
            }
            Storage::Nf4 => {
                assert!(shape.columns.is_multiple_of(BLOCK));
                let mut buffer = Self::stored_as(arena, shape, storage, length / BLOCK * (CODE_FLOATS + 1))?;
                let (codes, scales) = buffer.block.split_at_mut(length / BLOCK * CODE_FLOATS);
                let blocks = TASK_ELEMENTS / BLOCK;
                let pieces =
                    bytemuck::cast_slice_mut(codes).par_chunks_mut(blocks).zip(scales.par_chunks_mut(blocks));
                pieces.enumerate().for_each_init(Vec::new, |scratch, (piece, (codes, scales))| {
                    fetch(piece, scratch);
                    quantised::quantise(isa, scratch, codes, scales);
                });
                Ok(buffer)
            }
        }
    }

    /// A weight in the form that bfloat16 products read fastest.
    pub(super) fn narrowed(&self, arena: &Arena, isa: Isa) -> Result<&Self> {
        if self.storage != FLOAT32 {
            return Ok(self);
        }
        if let Some(copy) = self.narrow_copy.get() {
            return Ok(copy);
        }
        let source = |start, values: &mut [f32]| self.elements().widen_into(start, values);
        let copy = Self::from_source(arena, isa, &source, self.shape, BFLOAT16)?;
        Ok(self.narrow_copy.get_or_init(|| Box::new(copy)))
    }

    pub(super) fn elements(&self) -> Elements<'_> {
        match self.storage {
            BFLOAT16 => Elements::Bf16(&bytemuck::cast_slice(&self.block)[..self.shape.elements()]),
            Storage::Exact(_) => Elements::F32(self.values()),
            Storage::Nf4 => {
                let (codes, scales) = self.block.split_at(self.shape.elements() / BLOCK * CODE_FLOATS);
                Elements::Nf4(bytemuck::cast_slice(codes), scales)
            }
        }
    }

    pub(super) fn values(&self) -> &[f32] {
        assert_eq!(self.storage, FLOAT32);
        &self.block
    }

    pub(super) fn values_mut(&mut self) -> &mut [f32] {
        assert_eq!(self.storage, FLOAT32);
        self.narrow_copy.take();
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

vectorized! {
    pub(super) fn narrow_all<S>(_simd, values: &[f32], target: &mut [bf16]) {
        for (narrow, &value) in target.iter_mut().zip(values) {
            *narrow = narrowed(value);
        }
    }
}
