//! The handle that every operation gets: a device, its queue of commands and its memory.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::arena::{Arena, Block};
use super::command::Command;
use super::compile::Compiler;
use super::device::{Context, Device};
use super::grid::Grid;
use super::launch::{Kernel, Launch};
use super::queue::Queue;
use super::stream::Stream;
use super::toolkit::Toolkit;
use crate::error::cuda::{Error, Result};
use crate::{DType, profile};

/// Clones share their stream and memory, and any thread may use one.
#[derive(Clone)]
pub struct Cuda(Arc<Shared>);

struct Shared {
    device: Device,
    context: Context,
    precision: DType,
    queue: Mutex<Queue>,
    arena: Arena,
}

impl Cuda {
    /// `precision` is float32 or bfloat16.
    pub fn new(device: &Device, precision: DType) -> Result<Self> {
        assert_ne!(precision, DType::F16);
        let capability = device.capability;
        if !device.precisions().contains(&precision) {
            return Err(Error::NoBfloat16 { name: device.name.clone(), capability });
        }
        let Toolkit { nvrtc, cublas } = Toolkit::find(device)?;
        let context = device.context()?;
        let stream = Stream::new(context, Compiler { nvrtc, capability }, cublas)?;
        let queue = Mutex::new(Queue::new(context, stream)?);
        Ok(Self(Arc::new(Shared {
            device: device.clone(),
            context,
            precision,
            queue,
            arena: Arena::default(),
        })))
    }

    pub fn device(&self) -> &Device {
        &self.0.device
    }

    pub fn precision(&self) -> DType {
        self.0.precision
    }

    /// In bytes, without what the back end has already taken.
    pub fn free_memory(&self) -> Result<usize> {
        self.0.context.free_memory()
    }

    pub(super) fn context(&self) -> Context {
        self.0.context
    }

    pub(super) fn arena(&self) -> &Arena {
        &self.0.arena
    }

    pub(super) fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Block> {
        loop {
            if let Some(block) = self.0.arena.take(bytes) {
                return Ok(block);
            }
            let Shared { arena, context, .. } = &*self.0;
            let mut queue = self.queue();
            if let Err(error) = arena.grow(*context, bytes) {
                if !matches!(error, Error::OutOfMemory { .. }) {
                    return Err(error);
                }
                queue.forget_memory()?;
                arena.shrink();
                arena.grow(*context, bytes)?;
            }
        }
    }

    /// Many slabs, taken as they are needed, can come to half as much again as their buffers. If there is no room for
    /// one, that is still tried, since the estimate may be too high.
    pub(super) fn hold(&self, bytes: usize) -> Result<()> {
        let Shared { arena, context, .. } = &*self.0;
        let mut queue = self.queue();
        queue.forget_memory()?;
        arena.shrink();
        match bytes.checked_sub(arena.held()).map(|lacking| arena.grow(*context, lacking)) {
            None | Some(Err(Error::OutOfMemory { .. })) => Ok(()),
            Some(outcome) => outcome,
        }
    }

    /// Numbers from the host, for a kernel to read.
    pub(super) fn list<T: bytemuck::Pod>(&self, items: &[T]) -> Result<Block> {
        let block = self.allocate(size_of_val(items))?;
        self.queue().write(&block, bytemuck::cast_slice(items))?;
        Ok(block)
    }

    /// `label` is the kernel's line in a profile.
    pub(super) fn launch(
        &self,
        label: &'static str,
        kernel: Kernel,
        grid: Grid,
        arguments: Vec<u64>,
    ) -> Result<()> {
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        self.queue().submit(Command::Launch(Launch { kernel, grid, arguments }), || profile::kernel(label))
    }
}
