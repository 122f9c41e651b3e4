//! pass@k: the chance that at least one of k responses to a prompt earns the whole reward.

use pistar_methods::Moments;
use pistar_methods::distance::RewardBounds;
use pistar_methods::evaluation::{interval, pass_at_k};
use serde_json::{Value, json};

use super::measures::Group;
use super::text::with_interval;

/// For k = 1, 2, 4 and so on up to the number of responses, the estimate on each prompt.
pub struct PassRates(Vec<(usize, Moments)>);

impl PassRates {
    /// The reward that passes: its upper bound, or 1 if it has only ever been 0 or 1.
    pub fn mark(bounds: Option<RewardBounds>, models: [&[Group]; 2]) -> Option<f64> {
        let mut samples = models.into_iter().flatten().flat_map(|group| &group.samples);
        let is_zero_or_one = samples.all(|sample| matches!(sample.reward, Some(0.0 | 1.0)));
        bounds.map(|bounds| bounds.max).or(is_zero_or_one.then_some(1.0))
    }

    pub fn of(groups: &[Group], mark: f64) -> Self {
        let responses = groups[0].samples.len();
        let passes =
            |group: &Group| group.samples.iter().filter(|sample| sample.reward >= Some(mark)).count();
        let rate = |k| (k, groups.iter().map(|group| pass_at_k(responses, passes(group), k)).collect());
        Self((1..=responses).filter(|&k| k.is_power_of_two() || k == responses).map(rate).collect())
    }

    pub fn add_to(&self, json: &mut Value) {
        for (k, rate) in &self.0 {
            json["pass_at_k"][k.to_string()] = json!(rate.mean());
            json["intervals"]["pass_at_k"][k.to_string()] = json!(interval(*rate));
        }
    }

    /// Rows for the table that compares a policy with its reference.
    pub fn rows(&self, reference: &Self) -> Vec<Vec<String>> {
        let both = self.0.iter().zip(&reference.0);
        both.map(|((k, ours), (_, theirs))| {
            vec![format!("pass@{k}"), with_interval(*ours), with_interval(*theirs)]
        })
        .collect()
    }
}
