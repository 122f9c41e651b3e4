//! Device memory that is taken from the driver once and reused. All work runs in order on one stream, so a
//! block may be given out again as soon as its last use is queued.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::result as driver;
use cudarc::driver::sys::CUresult;
use range_alloc::RangeAllocator;

use super::device::{Context, capture_lock};
use crate::error::cuda::{Error, Result};

const LEAST_SLAB_BYTES: usize = 64 << 20;
/// Left for the kernels and graphs that the driver loads as a run goes.
const DRIVERS_BYTES: usize = 256 << 20;
/// What cuBLAS assumes unless it is told otherwise.
pub(super) const ALIGNMENT: usize = 256;

/// Memory straight from the driver.
pub(super) struct Allocation {
    context: Context,
    pub address: u64,
}

impl Allocation {
    pub fn new(context: Context, bytes: usize) -> Result<Self> {
        context.bind()?;
        // SAFETY: the memory is only ever read as plain numbers, on the device.
        match unsafe { driver::malloc_sync(bytes) } {
            Ok(address) => Ok(Self { context, address }),
            Err(error) if error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory { bytes }),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let _lock = capture_lock();
        if self.context.bind().is_ok() && driver::ctx::synchronize().is_ok() {
            // SAFETY: the address came from `malloc_sync`, and no work is left that uses it.
            let _ = unsafe { driver::free_sync(self.address) };
        }
    }
}

struct Slab {
    _memory: Allocation,
    free: RangeAllocator<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Arena(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// By their address.
    slabs: BTreeMap<u64, Slab>,
    bytes_in_use: usize,
    most_bytes_in_use: usize,
}

/// Bytes in an arena, which hold whatever was there before.
pub(super) struct Block {
    arena: Arena,
    slab: u64,
    bytes: Range<usize>,
}

impl Arena {
    /// `None` if no slab has room.
    pub fn take(&self, bytes: usize) -> Option<Block> {
        let size = rounded(bytes);
        let state = &mut *self.state();
        let mut slabs = state.slabs.iter_mut();
        let (slab, bytes) =
            slabs.find_map(|(&slab, Slab { free, .. })| Some((slab, free.allocate_range(size).ok()?)))?;
        state.bytes_in_use += size;
        state.most_bytes_in_use = state.most_bytes_in_use.max(state.bytes_in_use);
        Some(Block { arena: self.clone(), slab, bytes })
    }

    /// Adds a slab with room for `bytes`. Slabs grow with the arena, so that little is lost at their ends.
    pub fn grow(&self, context: Context, bytes: usize) -> Result<()> {
        let needed = rounded(bytes);
        let room = context.free_memory()?.saturating_sub(DRIVERS_BYTES);
        if needed > room {
            return Err(Error::OutOfMemory { bytes });
        }
        let size = rounded((self.held() / 4).max(LEAST_SLAB_BYTES).clamp(needed, room));
        let memory = Allocation::new(context, size)?;
        self.state()
            .slabs
            .insert(memory.address, Slab { _memory: memory, free: RangeAllocator::new(0..size) });
        Ok(())
    }

    pub fn held(&self) -> usize {
        self.state().slabs.values().map(|slab| slab.free.initial_range().end).sum()
    }

    pub fn most_in_use(&self) -> usize {
        self.state().most_bytes_in_use
    }

    /// Gives empty slabs back to the driver. Call `Queue::forget_memory` first, since held work may name them.
    pub fn shrink(&self) {
        self.state().slabs.retain(|_, slab| !slab.free.is_empty());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The cap keeps sums of sizes from overflowing, and is far beyond any device.
fn rounded(bytes: usize) -> usize {
    bytes.clamp(1, usize::MAX / 4).next_multiple_of(ALIGNMENT)
}

impl Block {
    pub fn address(&self) -> u64 {
        self.slab + self.bytes.start as u64
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut state = self.arena.state();
        state.bytes_in_use -= self.size();
        if let Some(slab) = state.slabs.get_mut(&self.slab) {
            slab.free.free_range(self.bytes.clone());
        }
    }
}
