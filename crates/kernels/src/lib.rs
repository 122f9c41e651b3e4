//! The operations that a transformer is made of, behind one trait, and their implementations for CPUs and
//! NVIDIA GPUs. Internal to pistar: this API may change. All of the project's `unsafe` code is in this crate.

#![allow(unsafe_code)]

mod backend;
pub mod check;
mod collectives;
mod cpu;
pub mod cuda;
mod mapped;
mod operands;
pub mod profile;

pub use backend::Backend;
pub use collectives::{Collectives, HostCollectives, Shard};
pub use cpu::{Cpu, Instructions};
pub use mapped::MappedFile;
pub use operands::{
    Activation, AdamW, DType, Draw, Heads, Nonlinearity, Norm, NormKind, Pick, PickScore, Reach, Rotation,
    Sampled, Shape, Truncation,
};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "out of memory while asking for {} MB more\nhint: lower --token-budget or --max-length, or use a smaller model",
        bytes >> 20
    )]
    OutOfMemory { bytes: usize },

    #[error("this processor has no {0} instructions")]
    NoInstructions(Instructions),

    #[error(transparent)]
    Cuda(#[from] cuda::Error),
}
