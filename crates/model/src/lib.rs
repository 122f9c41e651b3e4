//! One transformer, written once over `Backend`, with its heads, sampler, optimiser and Hugging Face
//! checkpoints. Internal to pistar: this API may change.

pub mod memory;

mod architecture;
mod batch;
mod blueprint;
mod causal;
mod checkpoint;
mod classifier;
mod config;
mod embedding;
mod error;
mod family;
mod kv_cache;
mod layer;
mod loader;
mod lora;
mod modules;
mod parameters;
mod peft;
mod resume;
mod rotary;
mod sampler;
mod save;
mod scalar;
mod stored;
mod tensor;
mod transformer;
mod tree;
mod vocabulary_head;

pub use architecture::Architecture;
pub use causal::CausalModel;
pub use checkpoint::Checkpoint;
pub use classifier::Classifier;
pub use config::{Config, Head, Labels, RewardStatistics};
pub use error::{Error, Result};
pub use family::Family;
pub use loader::Loader;
pub use lora::{Lora, LoraTargets};
pub use memory::Limits;
pub use parameters::{NamedTensors, Role};
pub use peft::AdapterConfig;
pub use resume::{Resumable, writer_of};
pub use sampler::Generation;
pub use scalar::{ScalarModel, ScoreHead};
