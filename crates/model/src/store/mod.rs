//! Models on disk: Hugging Face checkpoints, PEFT's adapters, and the state that resuming needs.

pub mod checkpoint;
pub mod config_files;
pub mod peft;
mod read;
pub mod resume;
pub mod write;
