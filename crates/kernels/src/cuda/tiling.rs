//! The sizes of the tiles that the attention kernels are compiled for.

use super::grid::Grid;
use crate::DType;
use crate::error::cuda::{Error, Result};

/// The side of a tensor core's tile.
pub(super) const FRAGMENT: usize = 16;
const MOST_WARPS: usize = 4;
/// As in `attention.cu`.
pub(super) const TILE: usize = MOST_WARPS * FRAGMENT;
/// More than any kernel declares for itself.
const STATIC_SHARED_BYTES: usize = 2048;

/// What the attention kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    head_size: usize,
    dtype: DType,
    warps: usize,
    /// The rows that a warp meets at once.
    step: usize,
    /// The most bytes that a block of threads may have.
    shared_memory: usize,
}

impl Tiling {
    pub fn for_trees(head_size: usize, dtype: DType, shared_memory: usize) -> Self {
        Self::new(head_size, dtype, TILE, shared_memory)
    }

    /// With as many warps as the card has shared memory for.
    pub fn for_decoding(head_size: usize, dtype: DType, shared_memory: usize) -> Self {
        let mut tiling = Self::new(head_size, dtype, 2 * FRAGMENT, shared_memory);
        while tiling.warps > 1 && tiling.decoding_grid([1, 1]).is_err() {
            tiling.warps /= 2;
        }
        tiling
    }

    /// Wide heads get the smallest step. Heads of 256 then fit every card's shared memory.
    fn new(head_size: usize, dtype: DType, step: usize, shared_memory: usize) -> Self {
        let step = if head_size * dtype.bytes() <= 256 { step } else { FRAGMENT };
        Self { head_size, dtype, warps: MOST_WARPS, step, shared_memory }
    }

    pub fn definitions(self) -> [(&'static str, usize); 5] {
        [
            ("HEAD_SIZE", self.head_size),
            ("NARROW", (self.dtype == DType::BF16).into()),
            ("WARPS", self.warps),
            ("STRIDE", self.stride()),
            ("STEP", self.step),
        ]
    }

    /// For a kernel that holds `held_tiles` tiles while two kinds of heads stream past.
    pub fn tree_grid(self, blocks: [usize; 2], held_tiles: usize) -> Result<Grid> {
        self.grid(blocks, held_tiles * TILE, 2 * self.step)
    }

    pub fn decoding_grid(self, blocks: [usize; 2]) -> Result<Grid> {
        self.grid(blocks, FRAGMENT, 2 * self.warps * self.step)
    }

    fn grid(self, blocks: [usize; 2], held_rows: usize, streamed_rows: usize) -> Result<Grid> {
        // As `held_size` in `tiles.cuh`.
        let rows = streamed_rows + if self.dtype == DType::BF16 { held_rows } else { 0 };
        let shared_bytes = rows * self.stride() * self.dtype.bytes();
        if shared_bytes + STATIC_SHARED_BYTES > self.shared_memory {
            return Err(Error::HeadTooLarge { size: self.head_size });
        }
        Ok(Grid { blocks, threads: 32 * self.warps, shared_bytes })
    }

    /// 16 spare bytes put neighbouring rows in different banks.
    fn stride(self) -> usize {
        self.head_size.next_multiple_of(FRAGMENT) + 16 / self.dtype.bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_familys_heads_fit_the_least_shared_memory_of_each_precision() {
        // Pascal's, and that of Ampere's consumer cards.
        for (dtype, shared_memory) in [(DType::F32, 48 << 10), (DType::BF16, 99 << 10)] {
            for size in [32, 64, 80, 96, 128, 256] {
                assert!(Tiling::for_trees(size, dtype, shared_memory).tree_grid([1, 1], 2).is_ok());
                assert!(Tiling::for_decoding(size, dtype, shared_memory).decoding_grid([1, 1]).is_ok());
            }
        }
    }
}
