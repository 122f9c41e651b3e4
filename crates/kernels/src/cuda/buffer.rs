//! Matrices on the device, in float32 or bfloat16.

use std::ops::Range;
use std::sync::OnceLock;

use super::Cuda;
use super::arena::Block;
use super::command::Command;
use super::compile::Family;
use super::grid::{Grid, PACK};
use super::launch::{Argument, arguments, tagged};
use crate::error::cuda::Result;
use crate::{DType, Shape, profile};

/// Buffers have room for a multiple of this many rows, and forward operations run on them all. The commands of
/// a step of decoding then stay the same while most sequences leave. The extra rows hold nothing of meaning,
/// and never mix with the others.
pub(super) const ROW_MULTIPLE: usize = 16;

pub struct Buffer {
    pub(super) block: Block,
    pub(super) shape: Shape,
    /// The values from the start of one row to the next. Only logits and their gradient have more than `shape` says.
    pub(super) stride: usize,
    pub(super) dtype: DType,
    /// A float32 buffer's values in bfloat16, made when a product first needs them.
    pub(super) narrow_copy: OnceLock<Box<Buffer>>,
    /// What `softmax` found for each row of logits, or `attention` for each head of its output.
    pub(super) normalisers: Option<Block>,
    /// Present where `block` holds NF4's codes, which only `quantised` reads.
    pub(super) levels_and_scales: Option<Block>,
}

impl Buffer {
    pub(super) fn new(cuda: &Cuda, shape: Shape, dtype: DType) -> Result<Self> {
        Self::with_stride(cuda, shape, shape.columns, dtype)
    }

    /// With every row on a boundary of 16 bytes, which cuBLAS's fast kernels need. GPT-2's vocabulary, for one, is odd.
    pub(super) fn for_logits(cuda: &Cuda, shape: Shape) -> Result<Self> {
        Self::with_stride(cuda, shape, shape.columns.next_multiple_of(PACK), DType::F32)
    }

    /// For the gradient of these logits.
    pub(super) fn for_gradient(&self, cuda: &Cuda) -> Result<Self> {
        Self::with_stride(cuda, self.shape, self.stride, cuda.precision())
    }

    fn with_stride(cuda: &Cuda, shape: Shape, stride: usize, dtype: DType) -> Result<Self> {
        let rows = shape.rows.checked_next_multiple_of(ROW_MULTIPLE).unwrap_or(usize::MAX);
        let block = cuda.allocate(rows.saturating_mul(stride).saturating_mul(dtype.bytes()))?;
        Ok(Self {
            block,
            shape,
            stride,
            dtype,
            narrow_copy: OnceLock::new(),
            normalisers: None,
            levels_and_scales: None,
        })
    }

    pub(super) fn quantised(codes: Block, levels_and_scales: Block, shape: Shape) -> Self {
        Self {
            block: codes,
            shape,
            stride: shape.columns,
            dtype: DType::F32,
            narrow_copy: OnceLock::new(),
            normalisers: None,
            levels_and_scales: Some(levels_and_scales),
        }
    }

    pub(super) fn zeros(cuda: &Cuda, shape: Shape) -> Result<Self> {
        let buffer = Self::new(cuda, shape, DType::F32)?;
        let zero = Command::Zero { address: buffer.block.address(), bytes: buffer.block.size() };
        cuda.queue().submit(zero, || profile::kernel("zeros"))?;
        Ok(buffer)
    }

    pub(super) fn from_values(cuda: &Cuda, values: &[f32], shape: Shape, exact: DType) -> Result<Self> {
        assert_eq!(values.len(), shape.elements());
        let wide = Self::new(cuda, shape, DType::F32)?;
        cuda.queue().write(&wide.block, bytemuck::cast_slice(values))?;
        // A bias must be at hand in the type of whichever output it is added to.
        let narrows = exact == DType::BF16 && cuda.precision() == DType::BF16 && shape.rows > 1;
        if narrows { wide.converted(cuda, DType::BF16) } else { Ok(wide) }
    }

    pub(super) fn values(&self, cuda: &Cuda) -> Result<Vec<f32>> {
        if self.dtype != DType::F32 || self.stride != self.shape.columns {
            return self.converted(cuda, DType::F32)?.values(cuda);
        }
        cuda.queue().read(&self.block, self.shape.elements())
    }

    /// With the extra rows.
    pub(super) fn padded(&self) -> Shape {
        Shape::new(self.shape.rows.next_multiple_of(ROW_MULTIPLE), self.shape.columns)
    }

    /// The values in the type that the back end computes in.
    pub(super) fn operand(&self, cuda: &Cuda) -> Result<&Self> {
        assert!(self.levels_and_scales.is_none());
        if self.dtype == cuda.precision() {
            return Ok(self);
        }
        match self.narrow_copy.get() {
            Some(copy) => Ok(copy),
            None => {
                let copy = self.converted(cuda, cuda.precision())?;
                Ok(self.narrow_copy.get_or_init(|| Box::new(copy)))
            }
        }
    }

    /// `None` for a buffer that is float32 already.
    pub(super) fn widened(&self, cuda: &Cuda) -> Result<Option<Self>> {
        (self.dtype != DType::F32).then(|| self.converted(cuda, DType::F32)).transpose()
    }

    fn converted(&self, cuda: &Cuda, dtype: DType) -> Result<Self> {
        self.columns(cuda, 1.0, 0..self.shape.columns, dtype)
    }

    /// A copy of some columns, multiplied by `factor`.
    pub(super) fn columns(
        &self,
        cuda: &Cuda,
        factor: f32,
        columns: Range<usize>,
        dtype: DType,
    ) -> Result<Self> {
        assert!(columns.end <= self.shape.columns);
        let width = columns.len();
        let mut output = Self::new(cuda, Shape::new(self.shape.rows, width), dtype)?;
        let grid = Grid::packs(output.padded());
        let arguments = arguments![
            self.tagged_address(),
            self.stride,
            columns.start,
            factor,
            width,
            false,
            &mut output,
            width,
            0u64
        ];
        cuda.launch("copy", (Family::Rows, "transfer"), grid, arguments)?;
        Ok(output)
    }

    /// Runs a kernel that changes the buffer, and its narrow copy if it has one.
    pub(super) fn update(
        &mut self,
        launch: impl FnOnce(&mut Self, Option<&mut Self>) -> Result<()>,
    ) -> Result<()> {
        let mut copy = self.narrow_copy.take();
        launch(self, copy.as_deref_mut())?;
        self.narrow_copy = copy.map(OnceLock::from).unwrap_or_default();
        Ok(())
    }

    pub(super) fn forget_derived(&mut self) {
        self.narrow_copy.take();
        self.normalisers = None;
    }

    /// As `Values`, for a kernel that is told the stride.
    pub(super) fn tagged_address(&self) -> u64 {
        assert!(self.levels_and_scales.is_none());
        tagged(self.block.address(), self.dtype)
    }
}

/// As `Values`, for a kernel that takes the rows to lie end to end.
impl Argument for &Buffer {
    fn word(self) -> u64 {
        assert_eq!(self.stride, self.shape.columns);
        self.tagged_address()
    }
}

/// As `Values` that the kernel changes.
impl Argument for &mut Buffer {
    fn word(self) -> u64 {
        self.forget_derived();
        (&*self).word()
    }
}
