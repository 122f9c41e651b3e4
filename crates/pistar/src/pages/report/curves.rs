//! A run's metrics, thinned for drawing.

use std::collections::BTreeMap;

use pistar_methods::Moments;
use serde::Serialize;
use serde_json::Value;

pub const POINTS_IN_A_CURVE: usize = 400;

/// A step and a value.
type Point = [f64; 2];

/// Each is by metric.
#[derive(Default, Serialize)]
pub struct Curves {
    curves: BTreeMap<String, Vec<Point>>,
    /// How many of the run's own points a point is the mean of, where that is more than one.
    averaged: BTreeMap<String, usize>,
    /// The first point and the last, as they were logged.
    ends: BTreeMap<String, [Point; 2]>,
}

impl Curves {
    pub fn of(lines: &[Value]) -> Self {
        let mut all = BTreeMap::<&String, Vec<Point>>::new();
        for (step, metrics) in lines.iter().filter_map(|line| line["step"].as_f64().zip(line.as_object())) {
            for (metric, value) in
                metrics.iter().filter_map(|(metric, value)| Some((metric, value.as_f64()?)))
            {
                all.entry(metric).or_default().push([step, value]);
            }
        }
        let mut curves = Self::default();
        for (metric, points) in all {
            let width = points.len().div_ceil(POINTS_IN_A_CURVE);
            curves.curves.insert(metric.clone(), points.chunks(width).map(mean_at_last_step).collect());
            curves.averaged.extend((width > 1).then(|| (metric.clone(), width)));
            curves.ends.insert(metric.clone(), [points[0], points[points.len() - 1]]);
        }
        curves
    }
}

fn mean_at_last_step(points: &[Point]) -> Point {
    [points[points.len() - 1][0], points.iter().map(|[_, value]| *value).collect::<Moments>().mean()]
}
