//! Goodhart's law, measured exactly: optimise a learnt reward ever harder, and watch the true one.
//!
//! The true reward likes more of something up to a point, and less beyond it. π_ref seldom goes beyond, and
//! the proxy is linear, so all that the proxy can learn is that more is better.

use pistar_methods::reward_model::RewardModel;
use pistar_methods::{Purpose, RandomKey, Result, RunState, Solo, largest, train};
use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;
use serde::Serialize;

use crate::distribution::mean;
use crate::{Budget, Distribution, LinearScorer, RewardTable, frontier};

/// The true reward turns this many of π_ref's standard deviations above π_ref's mean.
const TURNING_POINT: f64 = 1.5;
/// It turns no further than this share of the way to the largest total, so that some responses overdo it.
const LATEST_TURN: f64 = 0.5;
/// How many times faster the true reward falls after that than it rose before.
const COST_OF_EXCESS: f64 = 2.0;
const FITTING_STEPS: u64 = 300;
const FITTING_BATCH: usize = 256;
const FITTING_RATE: f64 = 0.03;

/// What optimising a proxy does, as β shrinks. Each point is a mean over the seeds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Sweep {
    /// The number of comparisons for each prompt that the proxy was fitted to.
    pub comparisons: usize,
    pub points: Vec<SweepPoint>,
}

/// π* for the proxy at one β. Both rewards count from their mean under π_ref.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct SweepPoint {
    pub beta: f64,
    pub kl_to_reference: f64,
    pub proxy_reward: f64,
    pub true_reward: f64,
}

impl Sweep {
    /// The point where the true reward is highest.
    pub fn peak(&self) -> SweepPoint {
        *self.points.iter().max_by(|a, b| a.true_reward.total_cmp(&b.true_reward)).expect("β has values")
    }

    /// The point at the smallest β.
    pub fn end(&self) -> SweepPoint {
        self.points[self.points.len() - 1]
    }
}

/// One sweep for each number of comparisons. Each seed draws a true reward, and comparisons under it.
pub fn study(reference: &Distribution, comparisons: &[usize], seeds: &[u64]) -> Result<Vec<Sweep>> {
    let sweep = |&comparisons: &usize| {
        let of_seed = |&seed: &u64| {
            let truth = true_reward(reference, seed);
            let proxy = fit_proxy(reference, &truth, comparisons, seed)?;
            Ok(frontier::betas().iter().map(|&beta| optimise(reference, &proxy, &truth, beta)).collect())
        };
        let runs: Vec<Vec<SweepPoint>> = seeds.par_iter().map(of_seed).collect::<Result<_>>()?;
        let at = |(index, beta)| {
            let of = |value: fn(SweepPoint) -> f64| {
                mean(&runs.iter().map(|run| value(run[index])).collect::<Vec<_>>())
            };
            SweepPoint {
                beta,
                kl_to_reference: of(|point| point.kl_to_reference),
                proxy_reward: of(|point| point.proxy_reward),
                true_reward: of(|point| point.true_reward),
            }
        };
        Ok(Sweep { comparisons, points: frontier::betas().into_iter().enumerate().map(at).collect() })
    };
    comparisons.par_iter().map(sweep).collect()
}

/// Each symbol in each position has a random worth. A response's total, in π_ref's standard deviations, is
/// its reward up to the turning point, and counts against it after.
fn true_reward(reference: &Distribution, seed: u64) -> RewardTable {
    let mut random = RandomKey::new(seed, Purpose::Initialisation).at_step(1).generator();
    let mut reward = LinearScorer::new(reference.grammar, || random.sample(StandardNormal)).reward();
    let means = reference.expectations(|x, y| reward.values[x][y]);
    let variances = reference.expectations(|x, y| (reward.values[x][y] - means[x]).powi(2));
    for (prompt, totals) in reward.values.iter_mut().enumerate() {
        let standard_deviation = variances[prompt].sqrt().max(1e-9);
        let turn =
            TURNING_POINT.min(LATEST_TURN * (largest(totals.iter()) - means[prompt]) / standard_deviation);
        for total in totals {
            let standardised = (*total - means[prompt]) / standard_deviation;
            *total = standardised.min(turn - COST_OF_EXCESS * (standardised - turn));
        }
    }
    reward
}

/// Trains a linear reward model on noisy comparisons of π_ref's samples, with the real trainer.
pub fn fit_proxy(
    reference: &Distribution,
    truth: &RewardTable,
    comparisons: usize,
    seed: u64,
) -> Result<RewardTable> {
    let rankings = &reference.comparisons(truth, comparisons, seed);
    let mut scorer = LinearScorer::new(reference.grammar, || 0.0);
    let plan = Budget::plan(FITTING_STEPS, FITTING_BATCH, FITTING_RATE, seed);
    let mut method =
        RewardModel { scorer: &mut scorer, rankings, held_out: &[], settings: Default::default() };
    train(&mut method, &plan, &mut RunState::default(), &Solo, &mut |_: &_, _: &_, _| ())?;
    Ok(scorer.reward())
}

fn optimise(reference: &Distribution, proxy: &RewardTable, truth: &RewardTable, beta: f64) -> SweepPoint {
    let policy = reference.tilted(proxy, beta);
    let gain = |reward| policy.mean_reward(reward) - reference.mean_reward(reward);
    SweepPoint {
        beta,
        kl_to_reference: policy.kl(reference),
        proxy_reward: gain(proxy),
        true_reward: gain(truth),
    }
}
