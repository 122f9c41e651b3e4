//! The blocks and threads that a kernel is launched with.

use crate::Shape;

/// Values that a thread moves at once, as in `common.cuh`.
pub(super) const PACK: usize = 8;
/// The most in a block that sums a row or a piece, as in `common.cuh`.
pub(super) const REDUCTION_THREADS: usize = 512;
pub(super) const WARP: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Grid {
    pub blocks: [usize; 2],
    pub threads: usize,
    pub shared_bytes: usize,
}

impl Grid {
    pub fn new(blocks: [usize; 2], threads: usize) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    pub fn thread_for_each(items: usize) -> Self {
        Self::new([items.div_ceil(256), 1], 256)
    }

    /// A thread for each pack of each row: what `Spot` expects.
    pub fn packs(shape: Shape) -> Self {
        let threads = Self::block_for_each_row(shape, 128).threads;
        Self::new([shape.rows, shape.columns.div_ceil(PACK * threads)], threads)
    }

    pub fn block_for_each_row(shape: Shape, most_threads: usize) -> Self {
        Self::new(
            [shape.rows, 1],
            shape.columns.div_ceil(PACK).next_multiple_of(WARP).clamp(WARP, most_threads),
        )
    }
}
