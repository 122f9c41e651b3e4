//! The error with which pistar's filters and functions stop a template.

use minijinja::{Error, ErrorKind};

pub fn failure(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}
