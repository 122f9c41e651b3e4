//! The key-value cache, and which of its slots are free.

use pistar_kernels::{Backend, Shape};

use crate::describe::architecture::Architecture;
use crate::error::Result;

/// Keys and values, one slot for each token. A sequence is a list of slots, so samples of one prompt, and
/// prompts with a common start, share theirs.
pub(crate) struct KvCache<B: Backend> {
    pub layers: Vec<B::Buffer>,
    /// For each slot, how many sequences hold it.
    holders: Vec<u32>,
    free: Vec<u32>,
}

impl<B: Backend> KvCache<B> {
    pub fn new(backend: &B, architecture: &Architecture, slots: usize) -> Result<Self> {
        let shape = Shape::new(slots, 2 * architecture.heads.key_width());
        let layers = (0..architecture.layers).map(|_| backend.reserve(shape)).collect::<Result<_, _>>()?;
        Ok(Self { layers, holders: vec![0; slots], free: (0..slots as u32).rev().collect() })
    }

    pub fn free_slots(&self) -> usize {
        self.free.len()
    }

    /// Takes slots, each of which some sequence must then hold.
    pub fn take(&mut self, count: usize) -> Vec<u32> {
        self.free.drain(self.free.len() - count..).rev().collect()
    }

    pub fn hold(&mut self, slots: &[u32]) {
        for &slot in slots {
            self.holders[slot as usize] += 1;
        }
    }

    pub fn release(&mut self, slots: &[u32]) {
        for &slot in slots.iter().rev() {
            self.holders[slot as usize] -= 1;
            if self.holders[slot as usize] == 0 {
                self.free.push(slot);
            }
        }
    }
}
