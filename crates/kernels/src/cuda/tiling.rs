//! The sizes of the tiles that the attention kernels are compiled for.

use super::grid::Grid;
use crate::DType;
use crate::error::cuda::{Error, Result};
use crate::version::Version;

/// The side of a tensor core's tile.
pub(super) const FRAGMENT: usize = 16;
const MOST_WARPS: usize = 4;
/// As in `attention.cu`.
pub(super) const TILE: usize = MOST_WARPS * FRAGMENT;
const HOPPER: Version = Version { major: 9, minor: 0 };
/// More than any kernel declares for itself.
const STATIC_SHARED_BYTES: usize = 3072;

/// What the attention kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    head_size: usize,
    dtype: DType,
    warps: usize,
    /// The rows that a warp meets at once.
    step: usize,
    /// The steps that shared memory holds at once.
    stages: usize,
    /// Whether the warps multiply together, as only Hopper's can.
    is_warpgroup: bool,
    /// The most bytes that a block of threads may have.
    shared_memory: usize,
}

impl Tiling {
    pub fn for_trees(head_size: usize, dtype: DType, shared_memory: usize, capability: Version) -> Self {
        let tiling = Self::new(head_size, dtype, TILE, shared_memory);
        if capability == HOPPER && dtype == DType::BF16 && [64, 128].contains(&head_size) {
            return Self { stages: 2, is_warpgroup: true, ..tiling };
        }
        // Heads of 128 take half steps, or their stages would leave room for too few blocks.
        let step = if head_size > 64 { tiling.step.min(2 * FRAGMENT) } else { tiling.step };
        let staged = Self { step, stages: 2, ..tiling };
        if dtype == DType::BF16 && staged.tree_grid([1, 1], 2).is_ok() { staged } else { tiling }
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
        Self { head_size, dtype, warps: MOST_WARPS, step, stages: 1, is_warpgroup: false, shared_memory }
    }

    /// Whether its machine code is for this very architecture, and no later one.
    pub fn is_specific(self) -> bool {
        self.is_warpgroup
    }

    pub fn definitions(self) -> [(&'static str, usize); 7] {
        [
            ("HEAD_SIZE", self.head_size),
            ("NARROW", (self.dtype == DType::BF16).into()),
            ("WARPS", self.warps),
            ("STRIDE", self.stride()),
            ("STEP", self.step),
            ("STAGES", self.stages),
            ("WARPGROUP", self.is_warpgroup.into()),
        ]
    }

    /// For a kernel that holds `held_tiles` tiles while two kinds of heads stream past.
    pub fn tree_grid(self, blocks: [usize; 2], held_tiles: usize) -> Result<Grid> {
        self.grid(blocks, held_tiles * TILE, 2 * self.stages * self.step)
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

    /// 16 spare bytes put neighbouring rows in different banks. A warpgroup's rows are swizzled instead.
    fn stride(self) -> usize {
        self.head_size.next_multiple_of(FRAGMENT)
            + if self.is_warpgroup { 0 } else { 16 / self.dtype.bytes() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_familys_heads_fit_the_least_shared_memory_of_each_precision() {
        // Pascal's, and that of Ampere's consumer cards.
        for (dtype, shared_memory, major) in [(DType::F32, 48 << 10, 6), (DType::BF16, 99 << 10, 8)] {
            for size in [32, 64, 80, 96, 128, 256] {
                assert!(
                    Tiling::for_trees(size, dtype, shared_memory, Version { major, minor: 0 })
                        .tree_grid([1, 1], 2)
                        .is_ok()
                );
                assert!(Tiling::for_decoding(size, dtype, shared_memory).decoding_grid([1, 1]).is_ok());
            }
        }
    }
}
