//! The operations that a transformer is made of, behind one trait, and their implementations for CPUs and
//! NVIDIA GPUs. Internal to pistar: this API may change. All of the project's `unsafe` code is in this crate.

#![allow(unsafe_code)]

mod backend;
pub mod check;
mod collectives;
mod cpu;
pub mod cuda;
mod delta_rule;
mod error;
mod instructions;
mod mapped;
pub mod nf4;
mod operands;
pub mod profile;
mod segments;
mod slowdown;
mod version;

pub use backend::Backend;
pub use collectives::{Collectives, HostCollectives, PendingSum, Shard};
pub use cpu::Cpu;
pub use delta_rule::{DeltaGradients, DeltaHeads, DeltaInput, DeltaOutput};
pub use error::{Error, Result};
pub use instructions::Instructions;
pub use mapped::MappedFile;
pub use operands::{
    Activation, AdamW, DType, Distances, Draw, Heads, Nonlinearity, Norm, NormKind, Pick, PickScore, Reach,
    Rotation, Sampled, Shape, Source, Storage, Tap, Truncation,
};
pub use segments::Segments;
pub use slowdown::Slowdown;
