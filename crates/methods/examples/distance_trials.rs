//! Simulates evaluations of one-token responses, whose distributions it reads from stdin as JSON, and prints the
//! estimates of the distance to π*. `scripts/check_distance.py` runs it.

use std::io::{Read, stdin};

use pistar_methods::distance::{DistanceEstimator, PairedSample, RewardBounds, ScoredResponse};
use pistar_methods::{Purpose, RandomKey};
use serde::Deserialize;

#[derive(Deserialize)]
struct Case {
    /// The log-probability of each token, for each prompt.
    reference: Vec<Vec<f64>>,
    policy: Vec<Vec<f64>>,
    /// Of each token, from 0 to 1.
    rewards: Vec<f64>,
    beta: f64,
    groups: Vec<usize>,
    trials: u64,
}

fn cumulative(log_probs: &[f64]) -> Vec<f64> {
    let mut total = 0.0;
    let add = |log_prob: &f64| {
        total += log_prob.exp();
        total
    };
    log_probs.iter().map(add).collect()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut input = String::new();
    stdin().read_to_string(&mut input)?;
    let case: Case = serde_json::from_str(&input)?;
    let both = case.policy.iter().zip(&case.reference);
    let totals = Vec::from_iter(both.map(|(policy, reference)| [cumulative(policy), cumulative(reference)]));
    let trial = |group: usize, seed: u64| {
        let mut uniforms = RandomKey::new(seed, Purpose::Evaluation).uniforms();
        let mut samples = Vec::new();
        for (prompt, models) in totals.iter().enumerate() {
            for _ in 0..group {
                // Both models get the same random number, as in `pistar eval`.
                let uniform = uniforms.draw();
                let [policy, reference] = models.each_ref().map(|totals| {
                    let token = totals.partition_point(|&total| total <= uniform * totals[totals.len() - 1]);
                    let log_ratio = case.policy[prompt][token] - case.reference[prompt][token];
                    ScoredResponse { reward: case.rewards[token], log_ratio }
                });
                samples.push(PairedSample { policy, reference });
            }
        }
        let bounds = RewardBounds { min: 0.0, max: 1.0 };
        let estimate = DistanceEstimator { samples: &samples, group, bounds, seed }.of_policy(case.beta);
        [estimate.low, estimate.value, estimate.high]
    };
    for &group in &case.groups {
        let estimates = Vec::from_iter((0..case.trials).map(|seed| trial(group, seed)));
        println!("{}", serde_json::to_string(&estimates)?);
    }
    Ok(())
}
