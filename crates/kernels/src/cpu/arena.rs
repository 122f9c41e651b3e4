//! Memory that is taken from the system once and reused from step to step.
//!
//! Buffers change size with every batch. A general allocator hands large blocks back to the system, and
//! each step then pays again for the page faults.

use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;
use range_alloc::RangeAllocator;

use crate::{Error, Result};

/// Pages that are never touched cost nothing, so slabs can be generous.
const SLAB_BYTES: usize = 512 << 20;
const CACHE_LINE: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Arena(Arc<Mutex<Vec<Slab>>>);

struct Slab {
    _memory: MmapMut,
    start: NonNull<u8>,
    free: RangeAllocator<usize>,
}

// SAFETY: `start` points into `_memory`, which the slab owns and which may be used from any thread.
unsafe impl Send for Slab {}

/// Floats in an arena, which hold whatever was there before.
pub(super) struct Block {
    arena: Arena,
    slab: usize,
    bytes: Range<usize>,
    start: NonNull<f32>,
    length: usize,
}

// SAFETY: a block is the only owner of its range, like a `Box<[f32]>`.
unsafe impl Send for Block {}
// SAFETY: as above; shared references only read.
unsafe impl Sync for Block {}

impl Arena {
    pub fn take(&self, floats: usize) -> Result<Block> {
        let size = floats
            .saturating_mul(size_of::<f32>())
            .clamp(1, isize::MAX as usize)
            .next_multiple_of(CACHE_LINE);
        let mut slabs = self.slabs();
        loop {
            for (slab, Slab { start, free, .. }) in slabs.iter_mut().enumerate() {
                if let Ok(bytes) = free.allocate_range(size) {
                    let start = start.map_addr(|address| address.saturating_add(bytes.start)).cast();
                    return Ok(Block { arena: self.clone(), slab, bytes, start, length: floats });
                }
            }
            let larger = Slab::new(size.max(SLAB_BYTES)).ok_or(Error::OutOfMemory { bytes: size })?;
            // An idle slab is too small, and would otherwise stay resident beside each larger one.
            match slabs.iter_mut().find(|slab| slab.free.is_empty()) {
                Some(idle) => *idle = larger,
                None => slabs.push(larger),
            }
        }
    }

    fn slabs(&self) -> MutexGuard<'_, Vec<Slab>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Slab {
    fn new(bytes: usize) -> Option<Self> {
        let mut memory = MmapMut::map_anon(bytes).ok()?;
        // Only advice: huge pages spare matrix products most of their address translations.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        let start = NonNull::new(memory.as_mut_ptr())?;
        Some(Self { _memory: memory, start, free: RangeAllocator::new(0..bytes) })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.arena.slabs()[self.slab].free.free_range(self.bytes.clone());
    }
}

impl Deref for Block {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        // SAFETY: the range is aligned, is this block's alone, and stays mapped while the block lives.
        // Mapped memory starts as zeros, and any bits are a valid float.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as for `deref`, and `&mut self` rules out other references.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ever_larger_blocks_leave_no_slabs_behind() {
        let arena = Arena::default();
        let mut kept = arena.take(1).unwrap();
        kept[0] = 7.0;
        for extra in 1..5 {
            arena.take(SLAB_BYTES / size_of::<f32>() + extra * CACHE_LINE).unwrap();
        }
        assert_eq!((arena.slabs().len(), kept[0]), (2, 7.0));
    }
}
