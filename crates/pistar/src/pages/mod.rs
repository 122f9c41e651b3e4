//! The two web pages: a run's report, and the one for labelling.

pub mod markdown;
pub mod report;

mod command;
mod html;
mod refresher;

pub use self::command::WriteReport;
pub use self::html::label_page;
pub use self::refresher::{Refresher, warn_of_stale_report};
