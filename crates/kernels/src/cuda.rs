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
mod grid;
mod handle;
mod libraries;
mod linear;
mod nccl;
mod norm;
mod operations;
mod optimizer;
mod peak;
mod queue;
mod rotary;
mod rows;
mod sample;
mod softmax;
mod stream;
#[cfg(test)]
mod tests;
mod tiling;
mod tree;

pub use device::Device;
pub use handle::Cuda;
pub use libraries::{Library, driver_version};
pub use nccl::{Nccl, NcclId};

pub use crate::error::cuda::Error;
pub use crate::version::Version;
