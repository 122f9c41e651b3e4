//! Whether a figure changed over a run by more than its noise.

use pistar_methods::{Moments, t_quantile};

/// One-sided. It is strict because a verdict tries several comparisons.
const CONFIDENCE: f64 = 0.995;
/// With fewer steps or held-out prompts than this, the noise itself is unknown.
const FEWEST_VALUES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    HigherIsBetter,
    LowerIsBetter,
}

impl Direction {
    pub fn gain(self, before: f64, after: f64) -> f64 {
        match self {
            Self::HigherIsBetter => after - before,
            Self::LowerIsBetter => before - after,
        }
    }
}

/// How a figure's changes are judged.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    pub direction: Direction,
    /// A smaller change doesn't matter, however certain it is.
    pub notable: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub before: f64,
    pub after: f64,
    /// The largest difference that noise could explain.
    pub margin: f64,
    pub scale: Scale,
}

impl Change {
    /// Between the means of two stretches of `curve`, which has a value for each step.
    pub fn between(curve: &[f64], earlier: &[f64], later: &[f64], scale: Scale) -> Self {
        let mean = |values: &[f64]| values.iter().copied().collect::<Moments>().mean();
        // A stretch that is noisier than the whole, as when a rare reward comes once, counts as that noisy.
        let variance =
            |values: &[f64]| noise_variance(curve).max(noise_variance(values)) / values.len() as f64;
        let standard_error = (variance(earlier) + variance(later)).sqrt();
        Self { before: mean(earlier), after: mean(later), margin: margin(standard_error, curve.len()), scale }
    }

    /// Between two measurements of each of the same prompts.
    pub fn paired(pairs: &[(f64, f64)], scale: Scale) -> Self {
        let before = pairs.iter().map(|(before, _)| *before).collect::<Moments>().mean();
        let differences: Moments = pairs.iter().map(|(before, after)| after - before).collect();
        let standard_error = (differences.variance() / differences.count()).sqrt();
        Self {
            before,
            after: before + differences.mean(),
            margin: margin(standard_error, pairs.len()),
            scale,
        }
    }

    pub fn gain(&self) -> f64 {
        self.scale.direction.gain(self.before, self.after)
    }

    pub fn is_better(&self) -> bool {
        self.gain() > self.margin.max(self.scale.notable)
    }

    pub fn is_worse(&self) -> bool {
        -self.gain() > self.margin.max(self.scale.notable)
    }

    /// Whether the change is at most a few times the notable one, whatever the noise did.
    pub fn is_surely_small(&self) -> bool {
        self.gain().abs() + self.margin <= 3.0 * self.scale.notable
    }
}

/// The variance of a curve's values around its trend, from the differences between neighbours.
pub fn noise_variance(curve: &[f64]) -> f64 {
    curve.windows(2).map(|pair| (pair[1] - pair[0]).powi(2) / 2.0).collect::<Moments>().mean()
}

/// For a standard error that was estimated from `count` values.
pub fn margin(standard_error: f64, count: usize) -> f64 {
    // Neighbouring differences share a value, so they have fewer degrees of freedom than their number.
    let quantile = t_quantile(CONFIDENCE, 2.0 * count as f64 / 3.0).filter(|_| count >= FEWEST_VALUES);
    quantile.map_or(f64::INFINITY, |quantile| quantile * standard_error)
}
