//! Choosing β, and steering β and the learning rate, against the exact KL.

use pistar_exact::{Budget, Lab, RewardTable, Trainer};
use pistar_methods::SingleTurn;
use pistar_methods::grpo::{self, Grpo};
use pistar_methods::{AdaptiveKl, Plan, RewardScale, Schedule, Solo, largest, ppo};

use crate::support::{BETA, Toy, Watched, assert_close, mean, plan, run};

fn scale(toy: &Toy, reward: &RewardTable, samples: usize) -> RewardScale {
    RewardScale::measure(toy.actor(toy.grammar.sampling()), reward, &toy.prompts, samples, 0, &Solo).unwrap()
}

#[test]
fn the_rewards_scale_leaves_out_the_differences_between_prompts() {
    let toy = Toy::variable();
    let mut reward = toy.random_reward(0);
    let means = toy.problem.reference.expectations(|x, y| reward.values[x][y]);
    let variances = toy.problem.reference.expectations(|x, y| (reward.values[x][y] - means[x]).powi(2));
    for value in &mut reward.values[0] {
        *value += 100.0;
    }
    assert_close(scale(&toy, &reward, 8000).standard_deviation(), mean(&variances).sqrt(), 0.02);
}

#[test]
fn the_beta_for_a_kl_puts_the_optimum_near_that_kl() {
    let toy = Toy::variable();
    for reward in [toy.problem.reward.clone(), toy.random_reward(0)] {
        for kl in [0.05, 0.2, 0.8] {
            let optimum = toy.problem.reference.tilted(&reward, scale(&toy, &reward, 128).beta_for(kl));
            let ratio = optimum.kl(&toy.problem.reference) / kl;
            assert!((0.5..1.5).contains(&ratio), "{ratio} times a KL of {kl}");
        }
    }
}

/// The exact KL to the reference through 200 steps, in units of the target.
fn approach(toy: &Toy, trainer: Trainer, target: f64) -> Vec<f64> {
    let lab = Lab { budget: Budget { steps: 200, ..Budget::TABLE }, ..toy.lab() };
    let outcome = lab.compare(&[trainer], &|_| ()).unwrap().remove(0);
    outcome.curve.iter().map(|point| point.position.kl_to_reference / target).collect()
}

#[test]
fn every_method_settles_at_a_target_kl_without_overshooting() {
    let toy = Toy::variable();
    for target in [0.15, 0.8] {
        let beta = scale(&toy, &toy.problem.reward, 128).beta_for(target);
        let adaptive_kl = Some(AdaptiveKl { target, horizon: None });
        for trainer in [
            Trainer::Ppo(ppo::Settings { beta, adaptive_kl, ..ppo::Settings::new(4) }),
            Trainer::Grpo(grpo::Settings { beta, adaptive_kl, ..grpo::Settings::rloo(4) }),
            Trainer::Grpo(grpo::Settings { beta, adaptive_kl, ..grpo::Settings::grpo(4) }),
        ] {
            let kls = approach(&toy, trainer, target);
            assert!(largest(&kls) < 1.3, "{trainer:?}: {kls:.2?}");
            assert_close(mean(&kls[kls.len() / 2..]), 1.0, 0.1);
        }
    }
}

#[test]
fn a_target_kl_is_reached_from_a_beta_that_is_three_times_too_small_or_too_large() {
    let toy = Toy::variable();
    let target = 0.15;
    for factor in [1.0 / 3.0, 3.0] {
        let beta = factor * scale(&toy, &toy.problem.reward, 128).beta_for(target);
        let adaptive_kl = Some(AdaptiveKl { target, horizon: None });
        let trainer = Trainer::Grpo(grpo::Settings { beta, adaptive_kl, ..grpo::Settings::rloo(4) });
        assert_close(*approach(&toy, trainer, target).last().unwrap(), 1.0, 0.15);
    }
}

#[test]
fn beta_stops_falling_where_the_target_is_out_of_reach() {
    let controller = AdaptiveKl { target: 100.0, horizon: None };
    let mut history = None;
    let beta = (0..100_000).fold(1.0, |beta, _| controller.next_beta(beta, 1.0, 32.0, &mut history));
    assert!((0.005..0.01).contains(&beta), "{beta}");
}

#[test]
fn beta_stays_for_a_policy_that_starts_at_the_target() {
    let controller = AdaptiveKl { target: 6.5, horizon: None };
    let mut history = None;
    for _ in 0..20 {
        assert_close(controller.next_beta(0.4, 6.5, 32.0, &mut history), 0.4, 1e-12);
    }
}

#[test]
fn a_steered_rate_holds_each_steps_kl_at_its_limit_whatever_the_peak() {
    const LIMIT: f64 = 2e-4;
    let toy = Toy::fixed();
    for peak in [0.1, 1.0] {
        let mut policy = Watched::new(toy.reference().clone());
        let method = Grpo {
            environment: &SingleTurn,
            policy: &mut policy,
            reference: Some(toy.reference()),
            reward: &toy.problem.reward,
            prompts: &toy.prompts,
            held_out: &[],
            settings: grpo::Settings { beta: BETA, max_step_kl: Some(LIMIT), ..grpo::Settings::rloo(4) },
        };
        let reports = run(method, Plan { schedule: Schedule::constant(peak), ..plan(40, 32) });
        for (report, (_, update)) in reports.iter().zip(&policy.updates) {
            assert!(update.learning_rate <= peak && report.metrics["learning_rate"] == update.learning_rate);
        }

        let policies: Vec<_> = policy.updates[10..].iter().map(|(table, _)| toy.enumerate(table)).collect();
        let per_token: Vec<f64> = policies.windows(2).map(|pair| pair[0].kl(&pair[1]) / 4.0).collect();
        let ratio = mean(&per_token) / LIMIT;
        assert!((0.5..1.5).contains(&ratio), "{ratio} times the limit, at a peak of {peak}");
    }
}
