//! Models on disk: Hugging Face checkpoints, PEFT's adapters, and the state that resuming needs.

mod adapter_weights;
mod bitsandbytes;
pub mod checkpoint;
pub mod config_files;
mod full_weights;
pub mod other_parts;
pub mod peft;
pub mod quantization;
mod read;
pub mod resume;
pub mod write;
