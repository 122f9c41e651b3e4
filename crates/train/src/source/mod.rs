//! Finding and checking models and rows, before any weight is read or anything is written.

mod adapter_base;
mod dataset;
mod episode;
mod examples;
mod locate;
mod mixture;
mod model;
mod progress;
mod prompts;
mod rows;
mod scope;
mod variant;

pub use self::dataset::{Dataset, Usage};
pub use self::episode::EpisodeRecord;
pub use self::examples::{Encode, Example, Examples};
pub use self::mixture::Mixture;
pub use self::model::ModelFiles;
pub use self::prompts::Prompts;
pub use self::rows::Rows;
pub use self::scope::{EarlierRows, EarlierStage, Origin, STAGE_PREFIX, Scope};
