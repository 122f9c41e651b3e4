//! Strided views of matrices. Their constructors keep every element in bounds, which the kernels rely on.

use std::marker::PhantomData;
use std::ops::Range;

use half::bf16;

use super::prefetch::{LINE, prefetch_to_l2};
use crate::Shape;
use crate::nf4::{self, BLOCK, Codes, LEVELS};

#[derive(Clone, Copy)]
pub enum Elements<'a> {
    F32(&'a [f32]),
    Bf16(&'a [bf16]),
    /// Each block's codes and scale.
    Nf4(&'a [Codes], &'a [f32]),
}

pub trait Widen: Copy {
    fn widen(self) -> f32;
}

impl Widen for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }
}

impl Widen for bf16 {
    // `bf16::to_f32` has a branch for NaN that keeps loops from being vectorised.
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

/// Rounds to nearest even, with no branch that would keep a loop from being vectorised.
#[inline(always)]
pub fn narrowed(value: f32) -> bf16 {
    let bits = value.to_bits();
    let rounded = if value.is_nan() { bits | 1 << 22 } else { bits + 0x7fff + (bits >> 16 & 1) };
    bf16::from_bits((rounded >> 16) as u16)
}

impl Elements<'_> {
    /// Fills `target` with the elements from `start` on.
    #[inline(always)]
    pub fn widen_into(self, start: usize, target: &mut [f32]) {
        match self {
            Self::F32(values) => target.copy_from_slice(&values[start..start + target.len()]),
            Self::Bf16(values) => {
                let values = &values[start..start + target.len()];
                for index in 0..target.len() {
                    target[index] = values[index].widen();
                }
            }
            Self::Nf4(codes, scales) => {
                for (index, value) in (start..).zip(target) {
                    *value =
                        LEVELS[nf4::level_of(&codes[index / BLOCK], index % BLOCK)] * scales[index / BLOCK];
                }
            }
        }
    }
}

/// Element (i, j) is at `start + i·row_stride + j·column_stride`. One of the strides is 1.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub start: usize,
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl Layout {
    fn new(shape: Shape, length: usize) -> Self {
        assert!(shape.elements() <= length);
        Self {
            start: 0,
            rows: shape.rows,
            columns: shape.columns,
            row_stride: shape.columns,
            column_stride: 1,
        }
    }

    #[inline(always)]
    pub fn index(self, row: usize, column: usize) -> usize {
        self.start + row * self.row_stride + column * self.column_stride
    }

    #[inline(always)]
    fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        Self {
            start: self.index(rows.start, columns.start),
            rows: rows.len(),
            columns: columns.len(),
            ..self
        }
    }

    fn transposed(self) -> Self {
        let Self { start, rows, columns, row_stride, column_stride } = self;
        Self { start, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub(super) elements: Elements<'a>,
    pub(super) layout: Layout,
}

impl<'a> View<'a> {
    pub fn new(elements: Elements<'a>, shape: Shape) -> Self {
        let length = match elements {
            Elements::F32(values) => values.len(),
            Elements::Bf16(values) => values.len(),
            Elements::Nf4(codes, scales) => codes.len().min(scales.len()) * BLOCK,
        };
        Self { elements, layout: Layout::new(shape, length) }
    }

    pub fn of(values: &'a [f32], shape: Shape) -> Self {
        Self::new(Elements::F32(values), shape)
    }

    #[inline(always)]
    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self { layout: self.layout.part(rows, columns), ..self }
    }

    pub fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }

    /// Where a row starts, or would if the matrix went on.
    pub(super) fn address_of_row(self, row: usize) -> *const u8 {
        match self.elements {
            Elements::F32(values) => values.as_ptr().wrapping_add(self.layout.index(row, 0)).cast(),
            Elements::Bf16(values) => values.as_ptr().wrapping_add(self.layout.index(row, 0)).cast(),
            Elements::Nf4(codes, _) => codes.as_ptr().wrapping_add(self.layout.index(row, 0) / BLOCK).cast(),
        }
    }

    /// Asks in L2 for one of `shares` equal parts of a bfloat16 matrix.
    pub(super) fn prefetch_share(self, share: usize, shares: usize) {
        let Elements::Bf16(values) = self.elements else { return };
        let layout = if self.layout.column_stride == 1 { self.layout } else { self.layout.transposed() };
        for row in share * layout.rows / shares..(share + 1) * layout.rows / shares {
            for column in (0..layout.columns).step_by(2 * LINE) {
                prefetch_to_l2(values.as_ptr().wrapping_add(layout.index(row, column)));
            }
        }
    }

    /// A bfloat16 matrix with contiguous rows as one of half the columns, each a pair of neighbours in a float's place.
    /// `None` for any other matrix, and where the pairs would be out of line.
    pub(super) fn as_pairs(self) -> Option<Self> {
        let (Elements::Bf16(values), Layout { start, rows, columns, row_stride, column_stride: 1 }) =
            (self.elements, self.layout)
        else {
            return None;
        };
        let pairs = bytemuck::try_cast_slice(&values[..values.len() / 2 * 2]).ok()?;
        let layout = Layout {
            start: start / 2,
            rows,
            columns: columns / 2,
            row_stride: row_stride / 2,
            column_stride: 1,
        };
        (start | columns | row_stride)
            .is_multiple_of(2)
            .then_some(Self { elements: Elements::F32(pairs), layout })
    }
}

/// A view to write to. It is a pointer because threads' parts of a matrix interleave in memory.
pub struct Target<'a> {
    pub(super) origin: *mut f32,
    pub(super) layout: Layout,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: a target is a unique borrow of its elements, like `&mut [f32]`.
unsafe impl Send for Target<'_> {}
// SAFETY: a shared reference writes only in unsafe code, through `shared_part` or `origin`, and that code keeps
// the parts disjoint.
unsafe impl Sync for Target<'_> {}

impl<'a> Target<'a> {
    pub fn new(values: &'a mut [f32], shape: Shape) -> Self {
        Self { layout: Layout::new(shape, values.len()), origin: values.as_mut_ptr(), borrow: PhantomData }
    }

    pub fn part(&mut self, rows: Range<usize>, columns: Range<usize>) -> Target<'_> {
        // SAFETY: `&mut self` rules out any other part.
        unsafe { self.shared_part(rows, columns) }
    }

    #[inline(always)]
    pub(super) fn element(&mut self, row: usize, column: usize) -> &mut f32 {
        assert!(row < self.layout.rows && column < self.layout.columns);
        // SAFETY: the element is inside the target, which `&mut self` borrows uniquely.
        unsafe { &mut *self.origin.add(self.layout.index(row, column)) }
    }

    /// Its rows must be contiguous.
    pub(super) fn row(&self, row: usize) -> &[f32] {
        assert!(row < self.layout.rows && self.layout.column_stride == 1);
        // SAFETY: the row is inside the target, and nothing writes to it through `&self` in safe code.
        unsafe { std::slice::from_raw_parts(self.origin.add(self.layout.index(row, 0)), self.layout.columns) }
    }

    pub(super) fn row_mut(&mut self, row: usize) -> &mut [f32] {
        assert!(row < self.layout.rows && self.layout.column_stride == 1);
        // SAFETY: the row is inside the target, which `&mut self` borrows uniquely.
        unsafe {
            std::slice::from_raw_parts_mut(self.origin.add(self.layout.index(row, 0)), self.layout.columns)
        }
    }

    /// # Safety
    /// No two parts that exist at once may overlap, unless both are only read.
    pub unsafe fn shared_part(&self, rows: Range<usize>, columns: Range<usize>) -> Target<'_> {
        Target { origin: self.origin, layout: self.layout.part(rows, columns), borrow: PhantomData }
    }

    pub fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }
}

/// What a product does with the values that its target holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Write {
    Replace,
    Add,
}

impl Write {
    #[inline(always)]
    pub fn apply(self, target: &mut f32, value: f32) {
        *target = if self == Self::Add { *target + value } else { value };
    }
}
