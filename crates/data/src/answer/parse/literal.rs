//! Numbers that take several tokens: numerals with a base, repeating decimals and mixed numbers.

use super::Parser;
use crate::answer::number::Number;
use crate::answer::scalar::Scalar;
use crate::answer::token::Token;
use crate::answer::value::Value;

impl Parser {
    pub(super) fn number(&mut self, digits: &str) -> Option<Value> {
        let number = Scalar::decimal(digits)?;
        if let Some(base) = self.subscript() {
            return Some(Value::Numeral { digits: number, base });
        }
        let fraction = self.repeating_digits(digits).or_else(|| self.proper_fraction(digits));
        Some(Value::Scalar(match fraction {
            Some(fraction) => number.combine(&fraction.into(), Number::add)?,
            None => number,
        }))
    }

    /// What the bar adds in `0.1\overline{6}`.
    fn repeating_digits(&mut self, before: &str) -> Option<Number> {
        let point = usize::from(self.peek()?.is("."));
        let places =
            before.split_once('.').map(|(_, fraction)| fraction.len()).or((point == 1).then_some(0))?;
        let (period, length) = match &self.rest[..self.rest.len() - point] {
            [.., close, Token::Number(period), open, bar]
                if bar.is("overline") && open.is("{") && close.is("}") =>
            {
                (period, 4)
            }
            [.., Token::Number(period), bar] if bar.is("overline") => (period, 2),
            _ => return None,
        };
        let denominator = Number::decimal(&("9".repeat(period.len()) + &"0".repeat(places)))?;
        let fraction = Number::decimal(period)?.divide(&denominator)?;
        self.rest.truncate(self.rest.len() - point - length);
        Some(fraction)
    }

    /// The fraction of a mixed number, as in `1\frac{1}{2}` or `1 1/2`.
    fn proper_fraction(&mut self, whole: &str) -> Option<Number> {
        use Token::Number as Digits;
        let (above, below, length) = match self.rest.as_slice() {
            [.., Digits(below), slash, Digits(above)] if slash.is("/") => (above.as_str(), below.as_str(), 3),
            [.., Digits(both), frac] if frac.is("frac") && both.len() == 2 => (&both[..1], &both[1..], 2),
            [.., close, Digits(below), _, _, Digits(above), _, frac] if frac.is("frac") && close.is("}") => {
                let between = &self.rest[self.rest.len() - 5..];
                let is_plain = between[0].is("{") && between[1].is("}") && between[3].is("{");
                is_plain.then_some((above.as_str(), below.as_str(), 7))?
            }
            _ => return None,
        };
        let above: i64 = above.parse().ok()?;
        let below: i64 = below.parse().ok()?;
        if whole.contains('.') || above >= below {
            return None;
        }
        self.rest.truncate(self.rest.len() - length);
        Some(Number::ratio(above, below))
    }
}
