//! The two web pages: a run's report, and the one for labelling.

pub mod report;

mod command;
mod html;

pub use self::command::WriteReport;
pub use self::html::label_page;
