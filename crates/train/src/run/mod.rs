//! A run: it trains a method, logs each step, saves checkpoints, and leaves a model in its folder.

mod best;
mod checkpointer;
mod ending;
mod logger;
mod opening;
mod preparation;
mod soundness;
mod supervisor;
mod training;

pub use self::checkpointer::Stopped;
pub(crate) use self::soundness::check_outputs;
pub(crate) use self::training::Run;
