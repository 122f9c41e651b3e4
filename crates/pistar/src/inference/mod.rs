//! The commands that use a model without training it.

pub mod inputs;
pub mod scoring;

mod chat;
mod decoding;
mod eval;
mod export;
mod generate;
mod own_run;
mod pairs;
mod score;

pub use self::chat::Chat;
pub use self::eval::Eval;
pub use self::export::Export;
pub use self::generate::Generate;
pub use self::pairs::Pairs;
pub use self::score::Score;
