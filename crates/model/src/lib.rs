//! One transformer, written once over `Backend`, with its heads, sampler, optimiser and Hugging Face
//! checkpoints. Internal to pistar: this API may change.
//!
//! `describe` turns config.json into an architecture, and `network` computes with it. `sample` and `store`
//! build on those two, and `gguf` exports what is stored. The files beside this one join them into the models that methods train.

pub mod gguf;
pub mod memory;

mod causal;
mod classifier;
mod describe;
mod error;
mod json;
mod learner;
mod loader;
mod network;
mod sample;
mod scalar;
mod store;

pub use causal::CausalModel;
pub use classifier::Classifier;
pub use describe::architecture::Architecture;
pub use describe::config::{Config, Head, Labels, RewardStatistics};
pub use describe::family::Family;
pub use error::{Error, Result};
pub use loader::Loader;
pub use network::limits::Limits;
pub use network::lora::{Lora, LoraTargets};
pub use network::parameters::{NamedTensors, Role};
pub use sample::sampler::Generation;
pub use scalar::{ScalarModel, ScoreHead};
pub use store::checkpoint::{Checkpoint, TokenReach};
pub use store::other_parts::PROCESSOR_FILES;
pub use store::peft::AdapterConfig;
pub use store::quantization::Quantization;
pub use store::resume::{Resumable, writer_of};
