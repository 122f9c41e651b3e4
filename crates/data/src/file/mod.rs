//! From the name of some data and a split to its rows.
//!
//! A [`Split`] finds a [`Selection`] of files and of rows within them, which a [`Reader`] reads. Each format has
//! a file here that turns its bytes into records.

mod arrow_row;
mod columnar;
mod format;
mod json;
mod json_table;
mod nan;
mod quotes;
mod reader;
mod record;
mod search;
mod selection;
mod slice;
mod split;
mod split_files;
mod table;
mod text;
mod txt;

pub use self::columnar::hide_caught_panics;
pub use self::format::{is_data_file, require_supported_format};
pub use self::reader::{Reader, read_rows};
pub use self::search::matches_pattern;
pub use self::selection::Selection;
pub use self::split::{Split, data_files};
pub use self::split_files::{SplitFiles, files_of_split};
pub(crate) use self::text::read_text;
