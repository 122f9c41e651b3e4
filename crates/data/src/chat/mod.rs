//! A chat as the model reads it: the template's text, checked against the row, with the assistant's part located.
//!
//! - `turn` says which turns are trained.
//! - `trace` finds where the template wrote each of the row's texts, and which it left out.
//! - `restore` puts back what it left out, where the meaning is plain.
//! - `locate` widens the assistant's texts to all that the model would write for them.

mod locate;
mod restore;
mod trace;
mod turn;

pub(crate) use self::locate::{Span, trained_spans};
pub(crate) use self::restore::render;
pub(crate) use self::turn::{Chat, Turn};
