//! An expression, known by its values at a few fixed points.
//!
//! Expressions that agree at all of them are taken to be the same, so no algebra is needed.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::number::Number;

/// At each point, the least size of a variable, in thousandths. Small and large ones tell `|x - 3|` from `3 - x`.
const SIZES: [i64; 6] = [100, 1100, 2100, 500, 6100, 12100];
/// A decimal with this many places, and this many significant digits, may have been rounded.
const ROUNDED_DIGITS: usize = 6;
/// A float that is printed in full is right to about this fraction of itself.
const FLOAT_PRECISION: f64 = 1e-15;

#[derive(Clone, Debug)]
pub(super) struct Scalar {
    /// One for a constant, or one for each point.
    values: Vec<Number>,
    /// How far a long decimal may be from the number that it stands for.
    rounding: f64,
}

impl From<Number> for Scalar {
    fn from(number: Number) -> Self {
        Self { values: vec![number], rounding: 0.0 }
    }
}

impl Scalar {
    pub fn decimal(text: &str) -> Option<Self> {
        let number = Number::decimal(text)?;
        let places = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let significant = text.replace('.', "").trim_start_matches('0').len();
        let rounding = match number.real() {
            Some(size) if places.min(significant) >= ROUNDED_DIGITS => {
                (0.5 * 0.1_f64.powi(places as i32)).max(size * FLOAT_PRECISION)
            }
            _ => 0.0,
        };
        Some(Self { values: vec![number], rounding })
    }

    /// All variables are positive at the first point and negative at the second. Elsewhere their signs vary.
    pub fn variable(name: &str) -> Self {
        let at_point = |(point, size): (usize, i64)| {
            let mut hasher = DefaultHasher::new();
            (name, point).hash(&mut hasher);
            let hash = hasher.finish();
            let is_negative = point == 1 || (point > 1 && point < SIZES.len() - 1 && hash >> 63 == 1);
            // The denominator is a prime, so that the value is never a round one.
            let value = size * 10 + (hash % 8000) as i64;
            Number::ratio(if is_negative { -value } else { value }, 10_007)
        };
        Self { values: SIZES.into_iter().enumerate().map(at_point).collect(), rounding: 0.0 }
    }

    pub fn constant(&self) -> Option<&Number> {
        match self.values.as_slice() {
            [number] => Some(number),
            _ => None,
        }
    }

    pub fn negate(&self) -> Option<Self> {
        Some(Self { rounding: self.rounding, ..self.map(Number::negate)? })
    }

    pub fn map(&self, operation: impl Fn(&Number) -> Option<Number>) -> Option<Self> {
        Some(Self { values: self.values.iter().map(operation).collect::<Option<_>>()?, rounding: 0.0 })
    }

    pub fn combine(&self, other: &Self, operation: fn(&Number, &Number) -> Option<Number>) -> Option<Self> {
        let values = self.beside(other).map(|(a, b)| operation(a, b)).collect::<Option<_>>()?;
        Some(Self { values, rounding: 0.0 })
    }

    pub fn equals(&self, other: &Self) -> bool {
        let rounding = self.rounding.max(other.rounding);
        self.beside(other).all(|(a, b)| {
            let distance = a.subtract(b).and_then(|difference| difference.complex());
            distance.is_some_and(|distance| distance.norm() <= rounding)
        })
    }

    /// The real constant that this is `other` times, if there is one other than zero.
    pub fn multiple_of(&self, other: &Self) -> Option<f64> {
        let quotients = self.combine(other, Number::divide)?.values;
        let is_constant = quotients.iter().all(|quotient| quotient.equals(&quotients[0]));
        quotients[0].real().filter(|&factor| is_constant && factor != 0.0)
    }

    fn beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a Number, &'a Number)> {
        let count = self.values.len().max(other.values.len());
        self.values.iter().cycle().zip(other.values.iter().cycle()).take(count)
    }
}
