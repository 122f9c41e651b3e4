//! What is true of π* = π_ref·exp(r/β)/Z.

use pistar_exact::{Distribution, Language, LinearScorer, Problem, RewardTable, Route, Run, Table, Trainer};
use pistar_methods::SingleTurn;
use pistar_methods::reward_model::assess;
use pistar_methods::sft::Sft;
use pistar_methods::{Solo, evaluate, rft};

use crate::support::{BETA, Toy, assert_close, mean, noise, plan};

fn both() -> [Toy; 2] {
    [Toy::fixed(), Toy::variable()]
}

fn changed(reward: &RewardTable, change: impl Fn(usize, f64) -> f64) -> RewardTable {
    let values = reward.values.iter().enumerate().map(|(x, row)| row.iter().map(|&r| change(x, r)).collect());
    RewardTable { grammar: reward.grammar, values: values.collect() }
}

/// Each prompt's log Z, straight from its definition.
fn log_partitions(problem: &Problem) -> Vec<f64> {
    let partitions =
        problem.reference.expectations(|x, y| (problem.reward.values[x][y] / problem.beta).exp());
    partitions.into_iter().map(f64::ln).collect()
}

#[track_caller]
fn assert_same(a: &Distribution, b: &Distribution, tolerance: f64) {
    for (a, b) in a.probabilities().concat().into_iter().zip(b.probabilities().concat()) {
        assert_close(a, b, tolerance);
    }
}

#[test]
fn the_objective_is_log_z_less_the_kl_to_the_optimum() {
    for toy in both() {
        for (seed, beta) in (0..).zip([0.05, 0.5, 3.0]) {
            let problem = Problem::new(toy.problem.reference.clone(), toy.random_reward(seed), beta);
            let policy = toy.enumerate(&toy.random_policy(seed));
            let objective = policy.mean_reward(&problem.reward) - beta * policy.kl(&problem.reference);
            let log_z = mean(&log_partitions(&problem));
            assert_close(objective, beta * (log_z - policy.kl(&problem.optimum)), 1e-12);
        }
    }
}

#[test]
fn ascent_on_the_objective_ends_at_the_optimum() {
    let mut toy = Toy::variable();
    toy.problem = Problem::new(toy.problem.reference.clone(), toy.random_reward(7), 0.7);
    // The trainer is shown a false optimum, so it can't be using the formula.
    let optimum = std::mem::replace(&mut toy.problem.optimum, toy.problem.reference.clone());
    let policy = toy.lab().run(&Trainer::Exact, 0).unwrap().policy;
    assert!(toy.problem.reference.kl(&optimum) > 0.1);
    assert_close(toy.enumerate(&policy).kl(&optimum), 0.0, 1e-6);
}

#[test]
fn a_constant_for_each_prompt_changes_neither_the_optimum_nor_a_preference_loss() {
    let toy = Toy::variable();
    let reference = &toy.problem.reference;
    let reward = toy.random_reward(1);
    let shifted = changed(&reward, |prompt, reward| reward + 10.0 * prompt as f64 - 7.0);
    assert_same(&reference.tilted(&shifted, BETA), &reference.tilted(&reward, BETA), 1e-12);

    // With responses of one length, a constant in all of a prompt's weights is one in its scores.
    let Toy { grammar, problem, .. } = Toy::fixed();
    let pairs = problem.reference.comparisons(&problem.reward, 50, 0);
    let [plain, shifted] = [0.0, 3.0].map(|shift| {
        let mut noise = noise(1);
        let mut prompts = (0..).map(|weight| weight / (grammar.length * grammar.symbols));
        let scorer = LinearScorer::new(grammar, || noise() + shift * prompts.next().unwrap() as f64);
        assess(&scorer, &Vec::from_iter(&pairs), &Solo).unwrap()
    });
    assert!(shifted.scores.mean() > plain.scores.mean() + 10.0);
    assert_close(shifted.loss.mean(), plain.loss.mean(), 1e-9);
}

#[test]
fn scaling_the_reward_and_beta_together_leaves_the_optimum() {
    let toy = Toy::variable();
    let reference = &toy.problem.reference;
    let reward = toy.random_reward(2);
    let scaled = changed(&reward, |_, reward| 37.0 * reward);
    assert_same(&reference.tilted(&scaled, 37.0 * BETA), &reference.tilted(&reward, BETA), 1e-12);
    assert!(reference.tilted(&scaled, BETA).kl(&reference.tilted(&reward, BETA)) > 1.0);
}

#[test]
fn the_optimum_implies_the_reward() {
    let toy = Toy::variable();
    let problem = Problem::new(toy.problem.reference.clone(), toy.random_reward(3), BETA);
    // Through the table, which also shows that its conditionals multiply back to π*.
    let optimum = toy.enumerate(&Table::from_distribution(&problem.optimum));
    for (x, log_z) in log_partitions(&problem).into_iter().enumerate() {
        for (y, &reward) in problem.reward.values[x].iter().enumerate() {
            let log_ratio = optimum.log_probs[x][y] - problem.reference.log_probs[x][y];
            assert_close(BETA * log_ratio + BETA * log_z, reward, 1e-12);
        }
    }
}

#[test]
fn accepted_samples_of_the_reference_follow_the_optimum() {
    let toy = Toy::variable();
    let problem = Problem::new(toy.problem.reference.clone(), toy.random_reward(4), 0.7);
    let proposals = 40_000;
    let bound = 1.0;
    let rule = rft::Rule::KnownBound(bound);
    let settings =
        rft::Settings { beta: 0.7, sampling: toy.grammar.sampling(), proposals_per_prompt: proposals, rule };
    let reference = toy.reference();
    let reward = &problem.reward;
    let prompts = &toy.prompts[..1];
    let kept = rft::Collector { environment: &SingleTurn, reference, reward, prompts, settings, seed: 0 }
        .collect()
        .unwrap()
        .kept;

    let log_z = log_partitions(&problem)[0];
    assert_close(kept.len() as f64 / proposals as f64, (log_z - bound / 0.7).exp(), 0.01);

    // Pearson's χ² over the responses common enough for it, and how many there are.
    let chi_squared = |distribution: &Distribution| {
        let expected =
            distribution.probabilities()[0].iter().map(|p| p * kept.len() as f64).collect::<Vec<_>>();
        let terms =
            expected.iter().enumerate().filter(|&(_, &expected)| expected >= 10.0).map(|(y, expected)| {
                let response = toy.grammar.response(y);
                let seen = kept.iter().filter(|sample| sample.trajectory.tokens() == response).count();
                (seen as f64 - expected).powi(2) / expected
            });
        terms.fold((0.0, 0.0_f64), |(sum, count), term| (sum + term, count + 1.0))
    };
    let (fit, cells) = chi_squared(&problem.optimum);
    assert!(cells > 30.0 && fit < cells + 4.0 * (2.0 * cells).sqrt(), "χ² = {fit} over {cells} responses");
    assert!(chi_squared(&problem.reference).0 > 20.0 * cells);
}

#[test]
fn a_large_beta_gives_the_reference_and_a_small_one_its_best_responses() {
    for Toy { problem, .. } in both() {
        assert_same(&problem.at_beta(1e9).optimum, &problem.reference, 1e-8);

        let mut best = problem.reference.clone();
        let shares = problem.reference.expectations(|x, y| problem.reward.values[x][y]);
        for (x, log_probs) in best.log_probs.iter_mut().enumerate() {
            for (y, log_prob) in log_probs.iter_mut().enumerate() {
                *log_prob += (problem.reward.values[x][y] / shares[x]).ln();
            }
        }
        assert_same(&problem.at_beta(1e-4).optimum, &best, 1e-10);
    }
}

#[test]
fn what_the_reference_rules_out_stays_out() {
    // "10" would earn the reward, but with no smoothing π_ref never says it.
    let json = r#"{"vocabulary": 3, "length": 2, "smoothing": 0,
        "prompts": [{"target": 1, "corpus": {"00": 5, "01": 2, "11": 3}}]}"#;
    let toy = Toy::of(&Language::from_json(json).unwrap());
    let impossible = |distribution: &Distribution| -> Vec<bool> {
        distribution.probabilities()[0].iter().map(|&probability| probability == 0.0).collect()
    };
    let expected = [false, false, true, true, false, true, true, true, true];
    assert_eq!(impossible(&toy.problem.reference), expected);
    assert_eq!(impossible(&toy.problem.at_beta(0.01).optimum), expected);

    let mut lab = toy.lab();
    lab.budget.steps = 100;
    for route in [
        Route::Exact,
        Route::DpoPopulation,
        Route::Ppo,
        Route::Rloo,
        Route::Dpo5k,
        Route::Rft5k,
        Route::Distill,
    ] {
        let Run { policy, outcome } = lab.run(&route.trainer(&toy.problem, &lab.budget), 0).unwrap();
        assert_eq!(impossible(&toy.enumerate(&policy)), expected, "{route}");
        assert!(outcome.end.kl_to_optimum < 0.1 * outcome.curve[0].position.kl_to_optimum, "{route}");
    }
}

#[test]
fn the_sft_loss_is_the_forward_kl_plus_a_constant() {
    let toy = Toy::variable();
    let counts = |x: usize, y: usize| usize::from(y % 7 == x) * (1 + y % 3);
    let mut sequences = Vec::new();
    let mut data = toy.problem.reference.clone();
    for x in 0..toy.grammar.prompts {
        // Every prompt gets 1,000 rows, so that the mean over rows is the mean over prompts.
        let rows: Vec<usize> =
            (0..toy.grammar.responses()).flat_map(|y| vec![y; counts(x, y)]).cycle().take(1000).collect();
        sequences.extend(rows.iter().map(|&y| toy.grammar.sequence(x, y)));
        for (y, log_prob) in data.log_probs[x].iter_mut().enumerate() {
            *log_prob = (rows.iter().filter(|&&row| row == y).count() as f64 / 1000.0).ln();
        }
    }
    let entropy = -mean(&data.expectations(|x, y| data.log_probs[x][y]));
    let mean_length = mean(&data.expectations(|_, y| toy.grammar.response(y).len() as f64));

    for seed in 0..3 {
        let policy = &mut toy.random_policy(seed);
        let forward_kl = data.kl(&toy.enumerate(policy));
        let report =
            evaluate(&Sft { policy, sequences: &[], held_out: &sequences }, &plan(1, 1), &Solo).unwrap();
        assert_close(report.metrics["eval_loss"] * mean_length, forward_kl + entropy, 1e-10);
    }
}
