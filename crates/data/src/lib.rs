//! Files to rows, and rows to token sequences with masks. Internal to pistar.
//!
//! A [`Reader`] gives [`Row`]s, and an [`Encoder`] turns them into what a method trains on.

mod answer;
mod chat;
mod encode;
mod error;
mod exchange;
mod file;
mod json;
mod limits;
mod marks;
mod message;
mod notice;
mod prepare;
mod problem;
mod purpose;
mod ranked;
mod renames;
mod report;
mod row;
mod shape;
mod source;
mod template;
mod tokenizer;
mod tools;
mod transcript;
mod turns;

pub use answer::Answer;
pub use error::{Error, Result};
pub use exchange::Exchange;
pub use file::{
    Reader, Selection, Split, SplitFiles, data_files, files_of_split, hide_caught_panics, is_data_file,
    matches_pattern, read_rows, require_supported_format,
};
pub use message::{Content, Message};
pub use notice::{Notice, Part};
pub use prepare::{Encoder, LongResponses};
pub use problem::RowProblem;
pub use purpose::Purpose;
pub use renames::Renames;
pub use report::{BadRows, DropReason, NoticedRows, Prepared, Report};
pub use row::Row;
pub use source::{Position, Source};
pub use template::{ChatExtras, ChatTemplate, Ending};
pub use tokenizer::{QWEN2_WORDS, QWEN3_5_WORDS, TextStream, Tokenizer, TokenizerChanges};
pub use tools::{ParsedTurn, ToolCall, TurnTemplate};
pub use transcript::{parse_transcript, write_transcript};
