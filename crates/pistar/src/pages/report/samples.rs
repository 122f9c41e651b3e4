//! The best and the worst samples of each step, which is where reward hacking shows first.

use std::collections::BTreeMap;

use pistar_train::folder::{Log, LoggedSample, Logs};
use serde::Serialize;

use super::curves::POINTS_IN_A_CURVE;

const AT_EACH_END: usize = 3;
/// A run whose samples would take more of the page has fewer of its steps shown.
const MOST_BYTES: usize = 4 << 20;

#[derive(Serialize)]
pub struct Extremes {
    step: u64,
    held_out: bool,
    /// Of all the step's samples.
    count: usize,
    /// From the best to the worst. Where there are more than these, they belong in the middle.
    samples: Vec<LoggedSample>,
}

/// In order of step, up to `last_step`.
pub fn extremes(logs: &Logs, last_step: u64) -> Vec<Extremes> {
    let stride = last_step.div_ceil(POINTS_IN_A_CURVE as u64).max(1);
    let is_kept = |sample: &LoggedSample| {
        let step = sample.step;
        step <= last_step
            && (sample.held_out || step.is_multiple_of(stride) || step == 1 || step == last_step)
    };
    let mut steps = BTreeMap::new();
    for sample in logs.read::<LoggedSample>(Log::Samples).filter(is_kept) {
        let LoggedSample { step, held_out, .. } = sample;
        steps
            .entry((step, held_out))
            .or_insert(Extremes { step, held_out, count: 0, samples: Vec::new() })
            .add(sample);
    }
    let all = Vec::from_iter(steps.into_values());
    let bytes: usize = all.iter().map(|step| serde_json::to_vec(step).map_or(0, |json| json.len())).sum();
    let stride = bytes.div_ceil(MOST_BYTES).max(1);
    let last = all.len().saturating_sub(1);
    let is_kept = |&(index, _): &(usize, Extremes)| index.is_multiple_of(stride) || index == last;
    all.into_iter().enumerate().filter(is_kept).map(|(_, step)| step).collect()
}

impl Extremes {
    fn add(&mut self, sample: LoggedSample) {
        let place = self.samples.partition_point(|other| merit(other) >= merit(&sample));
        self.samples.insert(place, sample);
        self.count += 1;
        if self.samples.len() > 2 * AT_EACH_END {
            self.samples.remove(AT_EACH_END);
        }
    }
}

/// With no reward, as in distillation, the best is the nearest to the teacher.
fn merit(sample: &LoggedSample) -> f64 {
    sample.reward.or(sample.kl.map(|kl| -kl)).unwrap_or(f64::NEG_INFINITY)
}
