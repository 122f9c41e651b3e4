//! A matrix product as a plain value, and pistar's own kernel for one that cuBLAS refuses.

use super::compile::Family;
use super::grid::Grid;
use super::launch::{Launch, arguments, tagged};
use crate::{DType, Shape};

/// The side of a block's square of the output, as in `product.cu`.
const SIDE: usize = 16;

/// `output = left · right + bias + addend`, by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Product {
    pub form: Form,
    pub left: u64,
    pub right: u64,
    pub output: u64,
    /// Like the output, and may be the output itself.
    pub addend: Option<u64>,
    /// One row of the output's type.
    pub bias: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Form {
    pub left: Factor,
    pub right: Factor,
    pub factor_type: DType,
    pub output_type: DType,
}

/// With its shape as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Factor {
    Plain(Shape),
    Transposed(Shape),
}

impl Factor {
    pub fn stored(self) -> Shape {
        let (Self::Plain(shape) | Self::Transposed(shape)) = self;
        shape
    }

    pub fn shape(self) -> Shape {
        match self {
            Self::Plain(shape) => shape,
            Self::Transposed(shape) => Shape::new(shape.columns, shape.rows),
        }
    }

    pub fn is_transposed(self) -> bool {
        matches!(self, Self::Transposed(_))
    }
}

impl Form {
    pub fn output(self) -> Shape {
        assert_eq!(self.left.shape().columns, self.right.shape().rows);
        Shape::new(self.left.shape().rows, self.right.shape().columns)
    }
}

impl Product {
    /// The same work for a kernel that takes any shape, and uses no tensor cores.
    pub fn as_launch(&self) -> Launch {
        let Form { left, right, factor_type, output_type } = self.form;
        let Shape { rows, columns } = self.form.output();
        let like_output = |address| tagged(address, output_type);
        Launch {
            kernel: (Family::Product, "multiply"),
            grid: Grid::new([rows.div_ceil(SIDE) * columns.div_ceil(SIDE), 1], SIDE * SIDE),
            arguments: arguments![
                tagged(self.left, factor_type),
                left.is_transposed(),
                tagged(self.right, factor_type),
                right.is_transposed(),
                rows,
                columns,
                left.shape().columns,
                self.bias.map(like_output),
                self.addend.map(like_output),
                like_output(self.output),
            ],
        }
    }
}
