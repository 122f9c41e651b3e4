//! A run: it trains a method, logs each step, saves checkpoints, and leaves a model in its folder.

mod checkpointer;
mod logger;
mod supervisor;
mod training;

pub use self::checkpointer::Stopped;
pub(crate) use self::training::Run;
