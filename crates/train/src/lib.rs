//! pistar's core: it resolves a run's settings, checks its inputs, and trains. Internal to pistar: this API may change.
//!
//! It knows no command line, prints nothing, handles no signals and keeps no global state. A client describes a
//! [`Job`], and follows it through [`events`]. Each module below imports only from those that are listed before it:
//!
//! | Module | Its job |
//! |---|---|
//! | [`disk`], [`ranks`], [`wording`] | small helpers |
//! | [`config`] | declares settings, and resolves the ones that a user gave |
//! | [`folder`] | what a run keeps on disk |
//! | [`events`] | what a run tells its observers, and what they can ask of it |
//! | [`source`] | finds and checks models and rows |
//! | [`session`] | the device, threads and ranks; hands out models |
//! | [`python`] | the way to users' Python functions |
//! | [`environment`] | tools and environments, which answer a policy between its turns |
//! | [`reward`] | one trait for rewards, and its kinds |
//! | `run` | trains a method, logs it, and saves checkpoints |
//! | [`stage`] | a file for each method |
//! | `job`, [`spelling`] | take a stage from its settings to a finished folder |

pub mod config;
pub mod disk;
pub mod environment;
pub mod events;
pub mod folder;
pub mod python;
pub mod ranks;
pub mod reward;
pub mod session;
pub mod source;
pub mod spelling;
pub mod stage;
pub mod wording;

mod job;
mod run;

pub use job::{Job, PreparedJob};
pub use run::Stopped;
