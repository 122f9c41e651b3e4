//! What follows a run: the terminal, the report, TensorBoard, trackers, and signals.

pub mod signals;

mod narrator;
mod reports;
mod samples;
mod screen;
mod tensorboard;
mod terminal;
mod trackers;

pub use self::narrator::Narrator;
pub use self::reports::Reports;
pub use self::screen::Screen;
pub use self::tensorboard::TensorBoard;
pub use self::terminal::on_terminal;
pub use self::trackers::{Trackers, Tracking};
