//! The core, used as a client other than the command uses it.

mod declarations;
mod observers;
mod workshop;
