//! Files to rows, and rows to token sequences with masks. Internal to pistar.
//!
//! [`read_rows`] gives [`Row`]s, and an [`Encoder`] turns them into what a method trains on.

mod encode;
mod error;
mod exchange;
mod file;
mod message;
mod prepare;
mod report;
mod row;
mod template;
mod tokenizer;

pub use error::{Error, Result, RowProblem};
pub use file::read_rows;
pub use message::{Content, Message};
pub use prepare::{Encoder, LongPairs};
pub use report::{DropReason, Prepared, Report};
pub use row::{Purpose, Row, Source};
pub use template::{ChatTemplate, Ending};
pub use tokenizer::{TextStream, Tokenizer};
