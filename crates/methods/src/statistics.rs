//! Means and variances that can be combined across micro-batches and ranks.

use std::borrow::Borrow;

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::{Ranks, Result};

/// A running mean and variance, by Welford's method.
///
/// A plain sum of squares would lose a small variance around a large mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moments {
    count: f64,
    mean: f64,
    squared_deviations: f64,
}

impl Moments {
    pub fn add(&mut self, value: f64) {
        self.count += 1.0;
        let deviation = value - self.mean;
        self.mean += deviation / self.count;
        self.squared_deviations += deviation * (value - self.mean);
    }

    /// Adds 1 for true and 0 for false, so that the mean is a fraction.
    pub fn add_flag(&mut self, flag: bool) {
        self.add(f64::from(flag));
    }

    pub fn count(&self) -> f64 {
        self.count
    }

    /// Zero for no values.
    pub fn mean(&self) -> f64 {
        self.mean
    }

    /// The unbiased estimate; zero for fewer than two values.
    pub fn variance(&self) -> f64 {
        self.squared_deviations / (self.count - 1.0).max(1.0)
    }

    pub fn standard_deviation(&self) -> f64 {
        self.variance().sqrt()
    }

    /// The moments of all ranks' values together.
    pub fn across_ranks(self, ranks: &dyn Ranks) -> Result<Self> {
        let parts = ranks.gather(self)?;
        let count: f64 = parts.iter().map(|part| part.count).sum();
        let mean = parts.iter().map(|part| part.count * part.mean).sum::<f64>() / count.max(1.0);
        let around_mean = |part: &Self| part.squared_deviations + part.count * (part.mean - mean).powi(2);
        Ok(Self { count, mean, squared_deviations: parts.iter().map(around_mean).sum() })
    }
}

impl FromIterator<f64> for Moments {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut moments = Self::default();
        for value in values {
            moments.add(value);
        }
        moments
    }
}

/// The largest of the values, or −∞ if there are none.
pub fn largest(values: impl IntoIterator<Item: Borrow<f64>>) -> f64 {
    values.into_iter().map(|value| *value.borrow()).fold(f64::NEG_INFINITY, f64::max)
}

/// The quantile of Student's t distribution at `level`. `None` if there are no degrees of freedom.
pub fn t_quantile(level: f64, degrees_of_freedom: f64) -> Option<f64> {
    Some(StudentsT::new(0.0, 1.0, degrees_of_freedom).ok()?.inverse_cdf(level))
}

/// Pearson's correlation; zero where either side is constant.
pub fn correlation(points: &[(f64, f64)]) -> f64 {
    let x: Moments = points.iter().map(|point| point.0).collect();
    let y: Moments = points.iter().map(|point| point.1).collect();
    let covariance: f64 = points.iter().map(|point| (point.0 - x.mean) * (point.1 - y.mean)).sum();
    let scale = (x.squared_deviations * y.squared_deviations).sqrt();
    if scale > 0.0 { covariance / scale } else { 0.0 }
}
