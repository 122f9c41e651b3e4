//! A language model as one GGUF file, which llama.cpp and Ollama run.

mod dialect;
mod entries;
mod format;
mod hyperparameters;
mod writer;

pub use format::{Metadata, Value};
pub use writer::Gguf;
