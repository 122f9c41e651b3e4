//! The commands that use a model without training it.

mod chat;
mod decoding;
mod eval;
mod export;
mod generate;
mod inputs;
mod own_run;
mod pairs;
mod score;
mod scoring;

pub use self::chat::Chat;
pub use self::eval::Eval;
pub use self::export::Export;
pub use self::generate::Generate;
pub use self::pairs::Pairs;
pub use self::score::Score;
