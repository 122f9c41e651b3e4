//! The interval of the distance to π*, against the exact value.

use pistar_exact::{Problem, RewardTable, Table, frontier};
use pistar_methods::Moments;
use pistar_methods::SingleTurn;
use pistar_methods::distance::{DistanceEstimator, Estimate, PairedSample, RewardBounds, ScoredResponse};
use pistar_methods::evaluation::Evaluator;

use crate::support::{Toy, assert_close};

const ZERO_TO_ONE: RewardBounds = RewardBounds { min: 0.0, max: 1.0 };
const TRIALS: u64 = 100;

fn samples(toy: &Toy, reward: &RewardTable, policy: &Table, group: usize, seed: u64) -> Vec<PairedSample> {
    let reference = toy.reference();
    let evaluator = Evaluator {
        environment: &SingleTurn,
        reference,
        reward,
        sampling: toy.grammar.sampling(),
        group,
        seed,
    };
    let [ours, theirs] = [policy, reference].map(|model| evaluator.samples(model, &toy.prompts).unwrap());
    evaluator.paired(policy, &ours, &theirs).unwrap()
}

fn covers(estimate: Estimate, exact: f64) -> bool {
    (estimate.low - 1e-9..=estimate.high + 1e-9).contains(&exact)
}

/// Checks the coverage over seeded trials, and returns the interval's mean width.
fn width(toy: &Toy, problem: &Problem, policy: &Table, bounds: RewardBounds, group: usize) -> f64 {
    let exact = toy.enumerate(policy).kl(&problem.optimum);
    let mut coverage = Moments::default();
    let mut widths = Moments::default();
    let mut values = Moments::default();
    for seed in 0..TRIALS {
        let samples = &samples(toy, &problem.reward, policy, group, seed);
        let estimate = DistanceEstimator { samples, group, bounds, seed }.of_policy(problem.beta);
        coverage.add_flag(covers(estimate, exact));
        widths.add(estimate.high - estimate.low);
        values.add(estimate.value);
    }
    let summary = format!(
        "β {}, group {group}: exact {exact:.3}, estimate {:.3}, coverage {:.2}, width {:.3}",
        problem.beta,
        values.mean(),
        coverage.mean(),
        widths.mean()
    );
    println!("{summary}");
    // A true coverage of 95% gives less than this once in a hundred tests.
    assert!(coverage.mean() > 0.895, "{summary}");
    widths.mean()
}

/// π_ref, a policy part of the way to π*, and π*.
fn policies(toy: &Toy, problem: &Problem) -> [Table; 3] {
    let part_way = Table::from_distribution(&problem.at_beta(1.5 * problem.beta).optimum);
    [toy.reference().clone(), part_way, Table::from_distribution(&problem.optimum)]
}

/// A reward for the least likely responses, which together have a chance of at most `chance` under π_ref.
fn rare_reward(toy: &Toy, chance: f64) -> RewardTable {
    let mut reward = RewardTable::from_fn(toy.grammar, |_, _| 0.0);
    for (rewards, probabilities) in reward.values.iter_mut().zip(toy.problem.reference.probabilities()) {
        let mut order = Vec::from_iter(0..probabilities.len());
        order.sort_by(|&a, &b| probabilities[a].total_cmp(&probabilities[b]));
        let mut total = 0.0;
        for response in order {
            total += probabilities[response];
            rewards[response] = f64::from(total <= chance);
        }
    }
    reward
}

#[test]
fn the_interval_covers_the_exact_distance_and_narrows_with_more_samples() {
    for toy in [Toy::fixed(), Toy::variable()] {
        for policy in policies(&toy, &toy.problem) {
            let [few, many] = [8, 64].map(|group| width(&toy, &toy.problem, &policy, ZERO_TO_ONE, group));
            assert!(many < 0.25 && many < few / 2.0, "{few} and {many}");
        }
    }
}

#[test]
fn the_interval_covers_for_a_policy_that_went_elsewhere_and_a_reward_of_many_values() {
    let toy = Toy::fixed();
    let bounds = RewardBounds { min: -1.0, max: 1.0 };
    for beta in [0.01, 0.2, 5.0] {
        let problem = Problem::new(toy.problem.reference.clone(), toy.random_reward(1), beta);
        for group in [2, 32] {
            width(&toy, &problem, &toy.random_policy(0), bounds, group);
        }
    }
}

#[test]
fn the_interval_covers_for_a_rare_reward_and_a_trained_policy_narrows_it() {
    let toy = Toy::fixed();
    for chance in [0.001, 0.02] {
        let problem = Problem::new(toy.problem.reference.clone(), rare_reward(&toy, chance), 0.1);
        let [untrained, _, trained] =
            policies(&toy, &problem).map(|policy| width(&toy, &problem, &policy, ZERO_TO_ONE, 64));
        assert!(trained < untrained, "{trained} and {untrained}");
    }
}

#[test]
fn the_estimate_is_not_biased_low_by_prompts_with_no_success() {
    let toy = Toy::fixed();
    let problem = Problem::new(toy.problem.reference.clone(), rare_reward(&toy, 0.1), 0.1);
    let exact = problem.reference.kl(&problem.optimum);
    // As 400 prompts, of which four in ten never earn the reward. The mean of their logs is 3 nats too low.
    let samples = &samples(&toy, &problem.reward, toy.reference(), 800, 0);
    let estimate = DistanceEstimator { samples, group: 8, bounds: ZERO_TO_ONE, seed: 0 }.of_policy(0.1);
    assert!(covers(estimate, exact), "{estimate:?} against {exact}");
    assert_close(estimate.value, exact, 0.3);
}

#[test]
fn with_no_success_the_interval_reaches_what_the_rule_of_three_allows() {
    let failure = ScoredResponse { reward: 0.0, log_ratio: 0.0 };
    let samples = &[PairedSample { policy: failure, reference: failure }; 1000];
    let estimator = DistanceEstimator { samples, group: 100, bounds: ZERO_TO_ONE, seed: 0 };
    let chance = 1.0 - 0.025_f64.powf(1.0 / 1000.0);
    // At the smaller β, exp(1/β) overflows.
    for beta in [0.1, 0.001] {
        let estimate = estimator.of_policy(beta);
        assert_eq!(estimate.low, 0.0);
        assert_close(estimate.high, 1.0 / beta + chance.ln(), 0.2);
    }
}

#[test]
fn the_frontier_is_the_exact_one() {
    let toy = Toy::fixed();
    let policy = Table::from_distribution(&toy.problem.optimum);
    let samples = &samples(&toy, &toy.problem.reward, &policy, 1024, 0);
    let estimated = DistanceEstimator { samples, group: 1024, bounds: ZERO_TO_ONE, seed: 0 }.frontier();
    for point in frontier::trace(&toy.problem, &[100.0, 2.0, 0.5, 0.2, 0.05]) {
        let best = estimated.best_reward(point.kl_to_reference);
        assert!(covers(best, point.reward) && best.high - best.low < 0.06, "{best:?} against {point:?}");
        assert_close(best.value, point.reward, 0.02);
    }
}
