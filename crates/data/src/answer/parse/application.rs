//! Roots, and functions such as `\sin` and `\log`.

use std::mem;

use super::Parser;
use crate::answer::function::function;
use crate::answer::number::Number;
use crate::answer::scalar::Scalar;
use crate::answer::token::Token;

impl Parser {
    pub(super) fn root(&mut self) -> Option<Scalar> {
        let degree = if self.take("[") { self.enclosed("]")?.scalar()? } else { Number::integer(2).into() };
        self.operand()?.combine(&degree.map(|degree| Number::integer(1).divide(degree))?, Number::power)
    }

    /// As in `\sin^2 2x` or `\log_2(8)`.
    pub(super) fn application(&mut self, name: &str) -> Option<Scalar> {
        let base = if name == "log" && self.take("_") { Some(self.argument()?) } else { None };
        let mut power = if self.take("^") { Some(self.argument()?) } else { None };
        let is_inverse = power.take_if(|power| power.equals(&Number::integer(-1).into())).is_some();
        let function = function(&if is_inverse { format!("arc{name}") } else { name.into() })?;

        let was_in_function = mem::replace(&mut self.is_in_function, true);
        let argument = self.function_argument();
        self.is_in_function = was_in_function;

        let mut result = argument?.map(|number| number.apply(function))?;
        if let Some(base) = base {
            result = result.combine(&base.map(|number| number.apply(function))?, Number::divide)?;
        }
        match power {
            Some(power) => result.combine(&power, Number::power),
            None => Some(result),
        }
    }

    /// Without brackets, it runs up to the next operator or function.
    fn function_argument(&mut self) -> Option<Scalar> {
        if self.peek()?.is("(") || self.peek()?.is("{") {
            return self.atom()?.scalar();
        }
        let mut argument = self.signed()?.scalar()?;
        while self.starts_factor() && !matches!(self.peek()?, Token::Symbol(name) if function(name).is_some())
        {
            argument = argument.combine(&self.power()?.scalar()?, Number::multiply)?;
        }
        Some(argument)
    }
}
