//! Numbers that stay exact for as long as they are rational and of a moderate size.
//!
//! An operation gives `None` where it is undefined or its result is out of range.

use num_bigint::BigInt;
use num_complex::Complex64;
use num_rational::BigRational;
use num_traits::{Signed, ToPrimitive, Zero};

/// About 1,200 digits, which keeps every operation quick.
const MOST_BITS: u64 = 4096;
const MOST_DIGITS: usize = 1200;
/// The relative error that a few dozen floating-point operations may leave.
const TOLERANCE: f64 = 1e-13;

#[derive(Clone, Debug)]
pub(super) enum Number {
    Exact(BigRational),
    Approximate(Complex64),
}

impl Number {
    pub fn integer(value: i64) -> Self {
        Self::Exact(BigRational::from_integer(value.into()))
    }

    pub fn ratio(numerator: i64, denominator: i64) -> Self {
        Self::Exact(BigRational::new(numerator.into(), denominator.into()))
    }

    /// Digits, perhaps with a decimal point.
    pub fn decimal(text: &str) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        if text.len() > MOST_DIGITS {
            return None;
        }
        Self::exact(format!("0{whole}{fraction}/1{}", "0".repeat(fraction.len())).parse().ok()?)
    }

    pub fn approximate(value: impl Into<Complex64>) -> Option<Self> {
        let value = value.into();
        // Adding zero clears the sign of -0, which would choose the other branch of a root or a logarithm.
        value.is_finite().then_some(Self::Approximate(Complex64::new(value.re + 0.0, value.im + 0.0)))
    }

    fn exact(value: BigRational) -> Option<Self> {
        (bits(&value) <= MOST_BITS).then_some(Self::Exact(value))
    }

    pub fn complex(&self) -> Option<Complex64> {
        match self {
            Self::Exact(value) if value.is_zero() => Some(0.0.into()),
            Self::Exact(value) => value.to_f64().filter(|value| value.is_normal()).map(Complex64::from),
            Self::Approximate(value) => Some(*value),
        }
    }

    pub fn real(&self) -> Option<f64> {
        self.complex().filter(|value| value.im.abs() <= TOLERANCE * value.re.abs()).map(|value| value.re)
    }

    pub fn whole(&self) -> Option<i64> {
        match self {
            Self::Exact(value) if value.is_integer() => value.to_i64(),
            _ => None,
        }
    }

    pub fn is_zero(&self) -> bool {
        self.complex().is_some_and(|value| value.is_zero())
    }

    pub fn equals(&self, other: &Self) -> bool {
        self.subtract(other).is_some_and(|difference| difference.is_zero())
    }

    pub fn negate(&self) -> Option<Self> {
        self.multiply(&Self::integer(-1))
    }

    pub fn add(&self, other: &Self) -> Option<Self> {
        if let (Self::Exact(a), Self::Exact(b)) = (self, other) {
            return Self::exact(a + b);
        }
        let a = self.complex()?;
        let b = other.complex()?;
        let has_cancelled = (a + b).norm() <= TOLERANCE * a.norm().max(b.norm());
        Self::approximate(if has_cancelled { Complex64::zero() } else { a + b })
    }

    pub fn subtract(&self, other: &Self) -> Option<Self> {
        self.add(&other.negate()?)
    }

    pub fn multiply(&self, other: &Self) -> Option<Self> {
        if let (Self::Exact(a), Self::Exact(b)) = (self, other) {
            return Self::exact(a * b);
        }
        let product = self.complex()? * other.complex()?;
        let has_underflowed = product.is_zero() && !self.is_zero() && !other.is_zero();
        Self::approximate(product).filter(|_| !has_underflowed)
    }

    pub fn divide(&self, other: &Self) -> Option<Self> {
        let reciprocal = match other {
            _ if other.is_zero() => return None,
            Self::Exact(value) => Self::Exact(value.recip()),
            Self::Approximate(value) => Self::approximate(value.finv())?,
        };
        self.multiply(&reciprocal)
    }

    /// An odd root of a negative number is the real one.
    pub fn power(&self, exponent: &Self) -> Option<Self> {
        if self.is_zero() {
            return (exponent.real()? > 0.0).then(|| Self::integer(0));
        }
        let whole = exponent.whole().and_then(|whole| i32::try_from(whole).ok());
        let result = match (self, exponent, whole) {
            (Self::Exact(base), _, Some(whole)) => {
                let least_bits = (bits(base) - 1) * u64::from(whole.unsigned_abs());
                return if least_bits <= MOST_BITS { Self::exact(base.pow(whole)) } else { None };
            }
            (Self::Approximate(base), _, Some(whole)) => base.powi(whole),
            (_, Self::Exact(fraction), None)
                if fraction.denom().bit(0) && self.real().is_some_and(|base| base < 0.0) =>
            {
                let sign = if fraction.numer().bit(0) { -1.0 } else { 1.0 };
                (sign * self.real()?.abs().powf(exponent.real()?)).into()
            }
            _ => match (self.real(), exponent.real()) {
                (Some(base), Some(exponent)) if base > 0.0 => base.powf(exponent).into(),
                _ => self.complex()?.powc(exponent.complex()?),
            },
        };
        Self::approximate(result).filter(|result| !result.is_zero())
    }

    pub fn absolute(&self) -> Option<Self> {
        match self {
            Self::Exact(value) => Some(Self::Exact(value.abs())),
            Self::Approximate(value) => Self::approximate(value.norm()),
        }
    }

    pub fn floor(&self) -> Option<Self> {
        if let Self::Exact(value) = self {
            return Some(Self::Exact(value.floor()));
        }
        let value = self.real()?;
        let nearest = Self::Exact(BigRational::from_float(value.round())?);
        if self.equals(&nearest) {
            Some(nearest)
        } else {
            BigRational::from_float(value.floor()).map(Self::Exact)
        }
    }

    pub fn factorial(&self) -> Option<Self> {
        let count = self.whole().filter(|count| (0..=500).contains(count))?;
        Self::exact(BigRational::from_integer((1..=count).map(BigInt::from).product()))
    }

    pub fn choose(&self, other: &Self) -> Option<Self> {
        let count = other.whole().filter(|count| (0..=100).contains(count))?;
        if let Some(top) = self.whole() {
            let step = |product: BigInt, index: i64| product * (BigInt::from(top) - index) / (index + 1);
            return Self::exact(BigRational::from_integer((0..count).fold(BigInt::from(1), step)));
        }
        // Fractions are far slower, since each step reduces one.
        let step = |product: Self, index: i64| {
            product.multiply(&self.subtract(&Self::integer(index))?)?.divide(&Self::integer(index + 1))
        };
        if count <= 3 { (0..count).try_fold(Self::integer(1), step) } else { None }
    }

    /// Rounding leaves a little of what should be zero, as with the sine of π. That is cleared.
    pub fn apply(&self, function: fn(Complex64) -> Complex64) -> Option<Self> {
        let argument = self.complex()?;
        let result = function(argument);
        let is_zero = result.norm() <= TOLERANCE * argument.norm().min(1.0);
        Self::approximate(if is_zero { Complex64::zero() } else { result })
    }
}

fn bits(value: &BigRational) -> u64 {
    value.numer().bits().max(value.denom().bits())
}
