//! The sizes of the tiles that the attention kernels are compiled for.

use super::device::Device;
use super::grid::Grid;
use crate::DType;
use crate::error::cuda::{Error, Result};

/// As in `attention.cu`.
pub(super) const TILE: usize = 64;
/// As in `tiles.cuh`.
pub(super) const WARPS: usize = 4;
/// The side of a tensor core's tile.
pub(super) const FRAGMENT: usize = 16;
/// More than any kernel declares for itself.
const STATIC_SHARED_BYTES: usize = 2048;

/// What the attention kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    head_size: usize,
    dtype: DType,
    /// The rows that a warp meets at once.
    pub step: usize,
}

impl Tiling {
    pub fn for_trees(head_size: usize, dtype: DType) -> Self {
        Self::new(head_size, dtype, TILE)
    }

    /// Wide heads get the smallest step. In bfloat16, heads of 256 then fit a consumer card's 99 kB of shared memory.
    pub fn new(head_size: usize, dtype: DType, step: usize) -> Self {
        Self { head_size, dtype, step: if head_size * dtype.bytes() <= 256 { step } else { FRAGMENT } }
    }

    pub fn definitions(self) -> [(&'static str, usize); 4] {
        let narrow = (self.dtype == DType::BF16).into();
        [("HEAD_SIZE", self.head_size), ("NARROW", narrow), ("STRIDE", self.stride()), ("STEP", self.step)]
    }

    /// With shared memory for so many rows.
    pub fn grid(self, device: &Device, blocks: [usize; 2], rows: usize) -> Result<Grid> {
        let shared_bytes = rows * self.stride() * self.dtype.bytes();
        if shared_bytes + STATIC_SHARED_BYTES > device.shared_memory {
            return Err(Error::HeadTooLarge { size: self.head_size });
        }
        Ok(Grid { blocks, threads: 32 * WARPS, shared_bytes })
    }

    /// 16 spare bytes put neighbouring rows in different banks.
    fn stride(self) -> usize {
        self.head_size.next_multiple_of(FRAGMENT) + 16 / self.dtype.bytes()
    }
}
