//! The methods as stages. Each one's file has its settings, the checks of its inputs, its models and its work.

mod beta;
mod cache;
mod data;
mod definition;
mod distill;
mod dpo;
mod end_tokens;
mod frozen_layers;
mod grpo;
mod inputs;
mod kto;
mod learning_rate;
mod list;
mod ppo;
mod reference;
mod reward;
mod rft;
mod sft;
mod task;

pub(crate) use self::cache::DataCache;
pub(crate) use self::definition::Work;
pub use self::definition::{Definition, Resolved};
pub(crate) use self::inputs::{InputSummary, Inputs};
pub use self::list::{Method, definition, definitions, method_named};
