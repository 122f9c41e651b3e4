//! How far the models are from π*, and how much reward their KL could have bought.

use pistar_methods::distance::{
    DistanceEstimator, Estimate, Frontier, PairedSample, RewardBounds, ScoredResponse,
};
use pistar_train::wording::decimal;
use serde_json::{Value, json};

use super::measures::{Measure, Measures};
use super::plot::{self, COLUMNS};

/// A policy within this many nats of π* counts as having arrived.
const ARRIVED_NATS: f64 = 0.1;
/// An interval wider than this, in nats, gets advice on narrowing it.
const WIDE_NATS: f64 = 1.0;
/// Where the frontier is drawn to, unless the policy lies beyond: the first of these at which it has levelled off.
const PLOT_ENDS: [f64; 8] = [0.5, 1.0, 2.0, 3.0, 4.0, 6.0, 10.0, 20.0];

pub struct Distances {
    /// Of the reference, and then of each policy.
    pub to_optimum: Vec<Estimate>,
    frontier: Frontier,
    bounds: RewardBounds,
    /// Whether any response of the reference or the last policy got more than the least reward.
    was_earned: bool,
}

impl Distances {
    /// `models` has the responses of the reference, and then of each policy. They share one estimate of log Z, so
    /// their distances differ just as their objectives do.
    pub fn of(estimator: &DistanceEstimator, models: &[Vec<ScoredResponse>], beta: f64) -> Self {
        let bounds = estimator.bounds;
        let earned = |sample: &PairedSample| sample.policy.reward.max(sample.reference.reward) > bounds.min;
        Self {
            to_optimum: models.iter().map(|responses| estimator.of_model(responses, beta)).collect(),
            frontier: estimator.frontier(),
            bounds,
            was_earned: estimator.samples.iter().any(earned),
        }
    }

    /// Adds to the JSON of the reference, at index 0, or of a policy.
    pub fn add_to_point(&self, json: &mut Value, index: usize, measures: &Measures) {
        let best_reward = self.frontier.best_reward(measures.mean(Measure::Kl));
        for (key, estimate) in [("kl_to_optimum", self.to_optimum[index]), ("best_reward_at_kl", best_reward)]
        {
            json[key] = json!(estimate.value);
            json["intervals"][key] = json!([estimate.low, estimate.high]);
        }
    }

    pub fn add_to_results(&self, results: &mut Value, points: &[(u64, Measures)]) {
        let point = |(kl, best): (f64, Estimate)| json!({"kl": kl, "reward": best.value, "interval": [best.low, best.high]});
        results["reward_bounds"] = json!([self.bounds.min, self.bounds.max]);
        results["frontier"] = self.curve(points).into_iter().map(point).collect();
    }

    /// The frontier, at even steps of KL from zero to past every point.
    fn curve(&self, points: &[(u64, Measures)]) -> Vec<(f64, Estimate)> {
        let furthest = PLOT_ENDS[PLOT_ENDS.len() - 1];
        let nearly_best = self.frontier.best_reward(furthest).value - 0.01 * self.bounds.range();
        let is_level = |kl: &f64| self.frontier.best_reward(*kl).value >= nearly_best;
        let level = PLOT_ENDS.into_iter().find(is_level).unwrap_or(furthest);
        let end = points.iter().map(|(_, point)| 1.1 * point.mean(Measure::Kl)).fold(level, f64::max);
        let kls = (0..COLUMNS).map(|column| end * column as f64 / (COLUMNS - 1) as f64);
        kls.map(|kl| (kl, self.frontier.best_reward(kl))).collect()
    }

    /// About the last of `points`, of which the first is the reference.
    pub fn describe(&self, points: &[(u64, Measures)]) -> String {
        let reference = self.to_optimum[0];
        let policy = self.to_optimum[self.to_optimum.len() - 1];
        let place = |(_, point): &(u64, Measures)| [Measure::Kl, Measure::Reward].map(|key| point.mean(key));
        let [kl, reward] = place(&points[points.len() - 1]);
        let mut lines = vec![
            format!("The policy is {} nats from π*, {}.", decimal(policy.value), range(policy)),
            format!("The reference is {} nats from π*, {}.", decimal(reference.value), range(reference)),
            progress(policy, &points[points.len() - 1].1, &points[0].1).into(),
        ];
        if !self.was_earned {
            lines.push(
                "No response earned the reward, so π* can't be located: only the intervals mean anything.\n\
                 Check the reward with `pistar score`, or raise --num-generations."
                    .into(),
            );
            return lines.join("\n");
        }
        if policy.high - policy.low > WIDE_NATS {
            lines.push("Raising --num-generations narrows these intervals.".into());
        }
        let best = self.frontier.best_reward(kl);
        lines.push(format!(
            "\nThe policy's KL of {} nats bought a reward of {}.\nAt best it could have bought {}, {}.\n",
            decimal(kl),
            decimal(reward),
            decimal(best.value),
            range(best)
        ));
        lines.push(plot::frontier(&self.curve(points), place(&points[0]), [kl, reward], self.bounds));
        lines.join("\n")
    }
}

fn range(estimate: Estimate) -> String {
    format!("with a 95% interval of {} to {}", decimal(estimate.low), decimal(estimate.high))
}

/// Log Z is the same for both models, so their objectives tell which is closer, more sharply than their intervals.
fn progress(distance: Estimate, policy: &Measures, reference: &Measures) -> &'static str {
    if distance.high < ARRIVED_NATS {
        "The policy is practically at π*, and more training at this β can gain little."
    } else if policy.exceeds(reference, Measure::Objective) {
        "Training has brought the policy closer."
    } else if reference.exceeds(policy, Measure::Objective) {
        "Training has taken the policy further away: its KL costs more than the reward that it gained."
    } else {
        "The difference between the two may be chance."
    }
}
