//! The kinds of thing that an answer can be, and when two are the same.

use super::number::Number;
use super::scalar::Scalar;

#[derive(Clone, Debug)]
pub(super) enum Value {
    Scalar(Scalar),
    /// `25\%` answers both "what percentage" and "what fraction".
    Percentage(Scalar),
    /// `52_8`, whose digits are held as if they were decimal. The base may be left out.
    Numeral {
        digits: Scalar,
        base: String,
    },
    Ratio(Vec<Scalar>),
    Infinity {
        is_negative: bool,
    },
    /// A tuple or an interval: `(1, 2)` may be either.
    Bracketed {
        is_closed: [bool; 2],
        items: Vec<Value>,
    },
    /// Written with braces or with commas alone. Order doesn't count.
    Set {
        items: Vec<Value>,
        has_braces: bool,
    },
    Union(Vec<Value>),
    Matrix(Vec<Vec<Value>>),
    Statement(Box<Statement>),
}

/// An equation or an inequality.
#[derive(Clone, Debug, Default)]
pub(super) struct Statement {
    /// The variable that it gives a value or an interval for, as in `x = 5` or `1 < x < 2`, and that value.
    pub solution: Option<(String, Value)>,
    /// How its left side minus its right compares with zero.
    pub comparison: Option<(Scalar, Relation)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Relation {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Relation {
    /// With its sides swapped.
    pub fn reversed(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
            Self::Equal | Self::Unequal => self,
        }
    }
}

impl Value {
    /// A whole text such as `1e-05`, as programs print floats. Within an expression, `e` is Euler's number.
    pub fn in_scientific_notation(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.trim_matches([' ', '$', '\n']).split_once(['e', 'E'])?;
        let digits = mantissa.strip_prefix('-').unwrap_or(mantissa);
        if !digits.starts_with(|first: char| first.is_ascii_digit()) || digits.contains(['/', '_']) {
            return None;
        }
        let scale = Number::integer(10).power(&Number::integer(exponent.parse().ok()?))?;
        let size = Scalar::from(Number::decimal(digits)?.multiply(&scale)?);
        Some(Self::Scalar(if digits == mantissa { size } else { size.negate()? }))
    }

    pub fn scalar(self) -> Option<Scalar> {
        match self {
            Self::Scalar(scalar) => Some(scalar),
            Self::Percentage(percentage) => fraction(&percentage),
            _ => None,
        }
    }

    /// Symmetric.
    pub fn matches(&self, other: &Self) -> bool {
        self.compare(other).or_else(|| other.compare(self)).unwrap_or(false)
    }

    /// `None` if there is no rule for these two kinds in this order.
    fn compare(&self, other: &Self) -> Option<bool> {
        Some(match (self, other) {
            (Self::Statement(a), Self::Statement(b)) => a.matches(b),
            (Self::Scalar(a), Self::Scalar(b)) | (Self::Percentage(a), Self::Percentage(b)) => a.equals(b),
            (Self::Percentage(a), Self::Scalar(b)) => a.equals(b) || fraction(a).is_some_and(|a| a.equals(b)),
            (Self::Numeral { digits, .. }, Self::Scalar(number)) => digits.equals(number),
            (Self::Numeral { digits, base }, Self::Numeral { digits: other_digits, base: other_base }) => {
                digits.equals(other_digits) && base == other_base
            }
            // Term by term, since 4:30 may be a time, which 2:15 is not.
            (Self::Ratio(a), Self::Ratio(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.equals(b))
            }
            (Self::Ratio(terms), Self::Scalar(number)) => match terms.as_slice() {
                [a, b] => a.combine(b, Number::divide).is_some_and(|quotient| quotient.equals(number)),
                _ => false,
            },
            (Self::Infinity { is_negative: a }, Self::Infinity { is_negative: b }) => a == b,
            (
                Self::Bracketed { is_closed, items },
                Self::Bracketed { is_closed: other_ends, items: others },
            ) => is_closed == other_ends && in_order(items, others),
            (
                Self::Bracketed { is_closed: [false, false], items },
                Self::Set { items: others, has_braces: false },
            ) => in_order(items, others),
            (Self::Set { items: a, .. } | Self::Union(a), Self::Union(b))
            | (Self::Set { items: a, .. }, Self::Set { items: b, .. }) => in_any_order(a, b),
            (Self::Matrix(a), Self::Matrix(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| in_order(a, b))
            }
            (Self::Set { items, .. }, Self::Scalar(_)) => {
                matches!(items.as_slice(), [only] if only.matches(other))
            }
            (Self::Statement(statement), _) => {
                statement.solution.as_ref().is_some_and(|(_, value)| value.matches(other))
            }
            _ => return None,
        })
    }
}

impl Statement {
    fn matches(&self, other: &Self) -> bool {
        if let (Some((name, value)), Some((other_name, other_value))) = (&self.solution, &other.solution)
            && name == other_name
        {
            return value.matches(other_value);
        }
        let (Some((a, relation)), Some((b, other_relation))) = (&self.comparison, &other.comparison) else {
            return false;
        };
        match a.multiple_of(b) {
            Some(factor) if factor > 0.0 => relation == other_relation,
            Some(_) => *relation == other_relation.reversed(),
            None => false,
        }
    }
}

fn fraction(percentage: &Scalar) -> Option<Scalar> {
    percentage.map(|number| number.divide(&Number::integer(100)))
}

fn in_order(ours: &[Value], theirs: &[Value]) -> bool {
    ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.matches(b))
}

fn in_any_order(ours: &[Value], theirs: &[Value]) -> bool {
    let mut unmatched: Vec<&Value> = theirs.iter().collect();
    for item in ours {
        let Some(index) = unmatched.iter().position(|other| item.matches(other)) else { return false };
        unmatched.swap_remove(index);
    }
    unmatched.is_empty()
}
