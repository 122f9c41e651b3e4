//! What follows a run: the terminal, the report, TensorBoard, and signals.

pub mod signals;

mod reports;
mod samples;
mod tensorboard;
mod terminal;

pub use self::reports::Reports;
pub use self::tensorboard::TensorBoard;
pub use self::terminal::on_terminal;
