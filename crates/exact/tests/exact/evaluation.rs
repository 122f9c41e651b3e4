//! What `pistar eval` estimates, against the exact values.

use pistar_exact::Table;
use pistar_methods::Moments;
use pistar_methods::SingleTurn;
use pistar_methods::evaluation::{Evaluator, gap, interval, win_rate};

use crate::support::{BETA, Toy, assert_close};

/// Over all prompts, and enough seeds for 4,096 samples of each.
fn mean_gap(toy: &Toy, policy: &Table, group: usize) -> f64 {
    let mut gaps = Moments::default();
    for seed in 0..(4096 / group) as u64 {
        let evaluator = Evaluator {
            environment: &SingleTurn,
            reference: toy.reference(),
            reward: &toy.problem.reward,
            sampling: toy.grammar.sampling(),
            group,
            seed,
        };
        for samples in evaluator.samples(policy, &toy.prompts).unwrap().chunks(group) {
            gaps.add(gap(samples, BETA).nats);
        }
    }
    gaps.mean()
}

#[test]
fn the_gap_rises_to_the_exact_kl_as_the_samples_grow() {
    for toy in [Toy::fixed(), Toy::variable()] {
        for policy in [toy.reference().clone(), toy.random_policy(0)] {
            let exact = toy.enumerate(&policy).kl(&toy.problem.optimum);
            let gaps = [2, 4, 16, 1024].map(|group| mean_gap(&toy, &policy, group));
            assert!(gaps.is_sorted() && gaps[1] < 0.85 * exact, "{gaps:?} against {exact}");
            assert_close(gaps[3], exact, 0.04 * exact);
        }
        assert_close(mean_gap(&toy, &Table::from_distribution(&toy.problem.optimum), 8), 0.0, 1e-9);
    }
}

#[test]
fn intervals_and_win_rates_have_their_textbook_values() {
    for (count, quantile) in
        [(2, 12.706), (6, 2.571), (10, 2.262), (30, 2.045), (1000, 1.962), (1_000_000, 1.960)]
    {
        let values: Moments = (0..count).map(f64::from).collect();
        let [low, high] = interval(values).unwrap();
        assert_close(
            (high - low) / 2.0 / values.standard_deviation() * values.count().sqrt(),
            quantile,
            5e-4,
        );
    }
    assert_eq!(interval(Moments::default()), None);
    assert_eq!(interval(Moments::from_iter([1.0])), None);
    assert_eq!(win_rate(&[1.0, 5.0, 3.0], &[1.0, 5.0, 3.0]), 0.5);
    assert_eq!(win_rate(&[2.0, 9.0], &[0.0, 2.0]), 0.75);
}
