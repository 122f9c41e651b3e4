//! The back end for NVIDIA GPUs. Nothing is linked: the driver, NVRTC and cuBLAS are found when it starts.
//!
//! In bfloat16, the operands and outputs of products and attention are narrow. Sums, the residual stream, logits,
//! and trained weights with their gradients and moments stay float32.

mod activation;
mod arena;
mod attention;
mod buffer;
mod cache;
mod command;
mod compile;
mod cublas;
mod device;
mod error;
mod libraries;
mod linear;
mod nccl;
mod norm;
mod operations;
mod optimizer;
mod queue;
mod rotary;
mod rows;
mod sample;
mod softmax;
mod stream;
#[cfg(test)]
mod tests;
mod tree;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use arena::{Arena, Block};
use buffer::Buffer;
use command::{Command, Grid, Kernel};
use compile::Compiler;
use device::Context;
pub use device::Device;
pub use error::Error;
use error::Result;
pub use libraries::{Library, Version, driver_version};
pub use nccl::{Nccl, NcclId};
use queue::Queue;

use crate::{DType, Shape, profile};

/// Clones share their stream and memory.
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
        let (driver, context) = (driver_version()?, device.context()?);
        let compiler = Compiler::new(driver, device.capability)?;
        Library::Cublas.load(driver)?;
        let queue = Mutex::new(Queue::new(context, compiler)?);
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

    /// Measures the floating-point operations a second of cuBLAS's best square product of zeros.
    pub fn peak_flops(&self) -> Result<f64> {
        let mut best = 0f64;
        for side in (7..=13).map(|power| 1 << power) {
            let square = Buffer::zeros(self, Shape::new(side, side))?;
            let time = |rounds: usize| {
                let start = Instant::now();
                for _ in 0..rounds {
                    linear::forward(self, [&square; 2], None, None, self.precision())?;
                }
                self.queue().read::<f32>(&square.block, 1).map(|_| start.elapsed())
            };
            let (_warm_up, taken) = (time(1)?, time(4)?);
            best = best.max(4.0 * 2.0 * (side as f64).powi(3) / taken.as_secs_f64());
            if taken > Duration::from_millis(20) {
                break;
            }
        }
        Ok(best)
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn allocate(&self, bytes: usize) -> Result<Block> {
        loop {
            if let Some(block) = self.0.arena.take(bytes) {
                return Ok(block);
            }
            let (mut queue, Shared { arena, context, .. }) = (self.queue(), &*self.0);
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

    /// Numbers from the host, for a kernel to read.
    fn list<T: bytemuck::Pod>(&self, items: &[T]) -> Result<Block> {
        let block = self.allocate(size_of_val(items))?;
        self.queue().write(&block, bytemuck::cast_slice(items))?;
        Ok(block)
    }

    /// `label` is the kernel's line in a profile.
    fn launch(&self, label: &'static str, kernel: Kernel, grid: Grid, arguments: Vec<u64>) -> Result<()> {
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        self.queue().submit(Command::Launch { kernel, grid, arguments }, || profile::kernel(label))
    }
}
