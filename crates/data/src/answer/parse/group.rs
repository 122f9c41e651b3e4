//! What brackets, braces and matrices enclose. The opening one has been taken already.

use super::Parser;
use crate::answer::number::Number;
use crate::answer::value::Value;

impl Parser {
    pub(super) fn enclosed(&mut self, close: &str) -> Option<Value> {
        let value = self.statement()?;
        self.take(close).then_some(value)
    }

    /// A group, a fraction with `\over`, or a set whose braces lack their backslashes.
    pub(super) fn braced(&mut self) -> Option<Value> {
        let mut items = self.list()?;
        let value = match items.len() {
            1 if self.take("over") => {
                Value::Scalar(items.pop()?.scalar()?.combine(&self.sum()?.scalar()?, Number::divide)?)
            }
            1 => items.pop()?,
            _ => Value::Set { items, has_braces: true },
        };
        self.take("}").then_some(value)
    }

    pub(super) fn bracketed(&mut self, opens_closed: bool) -> Option<Value> {
        let mut items = self.list()?;
        let ends_closed = self.take("]");
        if !ends_closed {
            self.expect(")")?;
        }
        if items.len() == 1 {
            return items.pop().filter(|_| opens_closed == ends_closed);
        }
        Some(Value::Bracketed { is_closed: [opens_closed, ends_closed], items })
    }

    pub(super) fn matrix(&mut self) -> Option<Value> {
        let mut rows = Vec::new();
        while !self.take("end") {
            rows.push(self.separated("&", Self::sum)?);
            self.take(r"\\");
        }
        Some(Value::Matrix(rows))
    }
}
