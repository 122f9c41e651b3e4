//! Device memory that is taken from the driver once and reused. All work runs in order on one stream, so a
//! block may be given out again as soon as its last use is queued.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::result as driver;
use cudarc::driver::sys::CUresult;
use range_alloc::RangeAllocator;

use super::device::Context;
use super::error::{Error, Result};

const SLAB_BYTES: usize = 256 << 20;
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

/// Slabs by their address.
#[derive(Clone, Default)]
pub(super) struct Arena(Arc<Mutex<BTreeMap<u64, Slab>>>);

/// Bytes in an arena, which hold whatever was there before.
pub(super) struct Block {
    arena: Arena,
    slab: u64,
    bytes: Range<usize>,
}

impl Arena {
    /// `None` if no slab has room.
    pub fn take(&self, bytes: usize) -> Option<Block> {
        let size = rounded(bytes, ALIGNMENT);
        self.slabs().iter_mut().find_map(|(&slab, Slab { free, .. })| {
            free.allocate_range(size).ok().map(|bytes| Block { arena: self.clone(), slab, bytes })
        })
    }

    /// Adds a slab with room for `bytes`. Where that takes giving back the empty ones, queued work must
    /// already be on the stream.
    pub fn grow(&self, context: Context, bytes: usize) -> Result<()> {
        let add = |size| {
            let memory = Allocation::new(context, size)?;
            self.slabs().insert(memory.address, Slab { _memory: memory, free: RangeAllocator::new(0..size) });
            Ok(())
        };
        add(rounded(bytes, SLAB_BYTES)).or_else(|_: Error| {
            self.slabs().retain(|_, slab| !slab.free.is_empty());
            add(rounded(bytes, SLAB_BYTES)).or_else(|_: Error| add(rounded(bytes, ALIGNMENT)))
        })
    }

    fn slabs(&self) -> MutexGuard<'_, BTreeMap<u64, Slab>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The cap keeps sums of sizes from overflowing, and is far beyond any device.
fn rounded(bytes: usize, unit: usize) -> usize {
    bytes.clamp(1, usize::MAX / 4).next_multiple_of(unit)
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
        if let Some(slab) = self.arena.slabs().get_mut(&self.slab) {
            slab.free.free_range(self.bytes.clone());
        }
    }
}
