//! What makes a back end slower than it should be, with no effect on its results beyond rounding.

use crate::operands::Shape;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Slowdown {
    #[error(
        "cuBLAS has no algorithm for a product of {} × {} by {} × {}, so a much slower kernel makes any that it refuses",
        left.rows, left.columns, right.rows, right.columns
    )]
    NoAlgorithm { left: Shape, right: Shape },

    #[error("sampling goes on more slowly, without CUDA graphs, since {cause}")]
    NoGraphs { cause: String },
}
