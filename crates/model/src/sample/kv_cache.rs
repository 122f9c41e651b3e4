//! The key-value cache, and which of its slots are free.

use pistar_kernels::{Backend, Shape};

use crate::describe::architecture::Architecture;
use crate::describe::layer_kind::{AttentionKind, KeySource, LayerKind};
use crate::error::Result;

/// Keys and values, one slot for each token. A sequence is a list of slots, so samples of one prompt, and
/// prompts with a common start, share theirs.
pub(crate) struct KvCache<B: Backend> {
    /// For each layer that has keys of its own.
    layers: Vec<Option<B::Buffer>>,
    /// For each slot, how many sequences hold it.
    holders: Vec<u32>,
    free: Vec<u32>,
}

impl<B: Backend> KvCache<B> {
    pub fn new(backend: &B, architecture: &Architecture, slots: usize) -> Result<Self> {
        let cache = |layer: &LayerKind| {
            let own = layer.attention().filter(|kind| kind.has_own_keys());
            own.map(|kind| backend.reserve(Shape::new(slots, 2 * kind.heads.key_width()))).transpose()
        };
        let layers = architecture.layers.iter().map(cache).collect::<Result<_, _>>()?;
        Ok(Self { layers, holders: vec![0; slots], free: (0..slots as u32).rev().collect() })
    }

    /// Keeps a layer's keys and values, unless an earlier layer has. Returns the cache that holds them.
    pub fn store(
        &mut self,
        backend: &B,
        layer: usize,
        kind: &AttentionKind,
        qkv: &B::Buffer,
        slots: &B::Rows,
    ) -> Result<&B::Buffer> {
        let source = if let KeySource::Layer(source) = kind.keys { source } else { layer };
        let cache = self.layers[source].as_mut().expect("the layer has keys");
        if source == layer {
            backend.store_keys_and_values(kind.heads, qkv, slots, cache)?;
        }
        Ok(cache)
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
