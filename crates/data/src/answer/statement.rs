//! What a chain of equations or inequalities says.

use super::number::Number;
use super::scalar::Scalar;
use super::token::{Token, spelling};
use super::value::{Relation, Statement, Value};

pub(super) struct Side {
    value: Value,
    /// Its spelling, if it only names something, as `x`, `a_1`, `f(x)`, `AB` and `(x, y)` do.
    pub name: Option<String>,
}

impl Side {
    pub fn new(value: Value, tokens: &[Token]) -> Self {
        let is_name = match tokens {
            [Token::Letter(_)] => true,
            // A Greek letter, unless it is a constant.
            [Token::Symbol(_)] => matches!(&value, Value::Scalar(scalar) if scalar.constant().is_none()),
            [Token::Letter(a), Token::Letter(b)] => a.is_uppercase() && b.is_uppercase(),
            [Token::Letter(_), mark, _] => mark.is("_"),
            [Token::Letter(_), open, _, close] => open.is("(") && close.is(")"),
            [Token::Letter(_), mark, _, _, _] => mark.is("_"),
            [open, inner @ .., _] if open.is("(") => {
                inner.iter().all(|token| matches!(token, Token::Letter(_)) || token.is(","))
            }
            _ => false,
        };
        Self { value, name: is_name.then(|| spelling(tokens)) }
    }

    pub fn named(name: String) -> Self {
        Self { value: Value::Scalar(Scalar::variable(&name)), name: Some(name) }
    }

    fn is_constant(&self) -> bool {
        match &self.value {
            Value::Scalar(scalar) => scalar.constant().is_some(),
            other => matches!(other, Value::Infinity { .. } | Value::Percentage(_)),
        }
    }
}

/// There is one relation between each side and the next.
pub(super) fn statement_of(mut sides: Vec<Side>, relations: &[Relation]) -> Option<Value> {
    let is_equation = relations.iter().all(|&relation| relation == Relation::Equal);
    // A calculation such as `2 + 3 = 5` stands for its result.
    if relations.is_empty() || (is_equation && sides[0].name.is_none() && sides.iter().all(Side::is_constant))
    {
        return Some(sides.pop()?.value);
    }
    let comparison = match sides.as_slice() {
        [Side { value: Value::Scalar(left), .. }, Side { value: Value::Scalar(right), .. }] => {
            Some((left.combine(right, Number::subtract)?, relations[0]))
        }
        _ => None,
    };
    let solution = if is_equation { assignment(&sides) } else { interval(&sides, relations) };
    let is_understood = comparison.is_some() || solution.is_some();
    is_understood.then(|| Value::Statement(Box::new(Statement { solution, comparison })))
}

fn assignment(sides: &[Side]) -> Option<(String, Value)> {
    Some((sides.first()?.name.clone()?, sides.last()?.value.clone()))
}

/// Of a variable with a constant bound on one side or on both.
fn interval(sides: &[Side], relations: &[Relation]) -> Option<(String, Value)> {
    let middle = sides.iter().position(|side| side.name.is_some() && !side.is_constant())?;
    let mut ends = [None, None];
    for (index, bound) in sides.iter().enumerate().filter(|&(index, _)| index != middle) {
        let relation = if index < middle { relations[index].reversed() } else { relations[index - 1] };
        let (end, is_closed) = match relation {
            Relation::Greater => (0, false),
            Relation::AtLeast => (0, true),
            Relation::Less => (1, false),
            Relation::AtMost => (1, true),
            Relation::Equal | Relation::Unequal => return None,
        };
        let is_sound = bound.is_constant() && index.abs_diff(middle) == 1 && ends[end].is_none();
        ends[end] = Some(is_sound.then(|| (bound.value.clone(), is_closed))?);
    }
    let [lower, upper] = ends;
    let (lower, has_lower) = lower.unwrap_or((Value::Infinity { is_negative: true }, false));
    let (upper, has_upper) = upper.unwrap_or((Value::Infinity { is_negative: false }, false));
    let interval = Value::Bracketed { is_closed: [has_lower, has_upper], items: vec![lower, upper] };
    Some((sides[middle].name.clone()?, interval))
}
