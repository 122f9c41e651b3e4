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
mod convolution;
mod cublas;
mod delta_rule;
mod device;
mod grid;
mod grouped;
mod handle;
mod launch;
mod libraries;
mod linear;
mod nccl;
mod norm;
mod nvrtc;
mod operations;
mod optimizer;
mod peak;
mod product;
mod quantised;
mod queue;
mod relative_attention;
mod rotary;
mod rows;
mod sample;
mod side_stream;
mod softmax;
mod stream;
#[cfg(test)]
mod tests;
mod tiling;
mod toolkit;
mod tree;

pub use device::Device;
pub use handle::Cuda;
pub use libraries::driver_version;
pub use nccl::{Nccl, NcclId};
pub use toolkit::Toolkit;

pub use crate::error::cuda::Error;
pub use crate::version::Version;
