//! The frontier, reward models, and what optimising one too hard does.

use pistar_exact::overoptimization::{fit_proxy, study};
use pistar_exact::{LinearScorer, frontier};
use pistar_methods::reward_model::RewardModel;
use pistar_methods::{Preference, Scorer, Solo, evaluate};

use crate::support::{Toy, assert_close, mean, noise, plan, run};

#[test]
fn the_frontiers_slope_is_beta_and_no_policy_is_above_it() {
    let toy = Toy::variable();
    for beta in [0.2, 0.5, 2.0] {
        let [a, b] = frontier::trace(&toy.problem, &[beta * 1.0001, beta * 0.9999])[..] else {
            unreachable!()
        };
        assert_close((b.reward - a.reward) / (b.kl_to_reference - a.kl_to_reference), beta, 1e-6);
    }
    let policy = toy.problem.locate(&toy.enumerate(&toy.random_policy(0)));
    for point in frontier::trace(&toy.problem, &frontier::betas()) {
        assert!(point.kl_to_reference < policy.kl_to_reference || point.reward > policy.reward);
    }
}

#[test]
fn a_reward_model_recovers_the_reward_behind_its_labels() {
    let toy = Toy::variable();
    let reference = &toy.problem.reference;
    let truth = LinearScorer::new(toy.grammar, noise(0)).reward();
    // Only differences are identified, so the error is taken about its mean.
    let squared_error = |comparisons| {
        let proxy = fit_proxy(reference, &truth, comparisons, 0).unwrap();
        let error = |x: usize, y: usize| proxy.values[x][y] - truth.values[x][y];
        let offsets = reference.expectations(error);
        mean(&reference.expectations(|x, y| (error(x, y) - offsets[x]).powi(2)))
    };
    // The reward's own variance is about 0.7.
    let few = squared_error(100);
    let many = squared_error(10_000);
    assert!(many < 0.01 && few > 10.0 * many, "{few} from few, {many} from many");
}

#[test]
fn the_true_reward_is_calibrated_on_its_own_labels() {
    let toy = Toy::variable();
    let scorer = &mut LinearScorer::new(toy.grammar, noise(0));
    let held_out = &toy.problem.reference.comparisons(&scorer.reward(), 2000, 0);
    let metrics = evaluate(
        &RewardModel { scorer, rankings: &[], held_out, settings: Default::default() },
        &plan(1, 1),
        &Solo,
    )
    .unwrap()
    .metrics;
    assert!(metrics["eval_calibration_error"] < 0.02 && metrics["eval_accuracy"] > 0.6, "{metrics:?}");
}

#[test]
fn a_reward_model_learns_the_log_odds_of_its_labels_past_the_margin() {
    let toy = Toy::variable();
    let [first, second] = [40, 700].map(|response| toy.grammar.sequence(0, response));
    let pair = |swapped: bool, preference| {
        let (chosen, rejected) =
            if swapped { (second.clone(), first.clone()) } else { (first.clone(), second.clone()) };
        pistar_methods::Ranking::pair(chosen, rejected, preference)
    };
    let by = |margin| Preference::Chosen { margin };
    for (pairs, lead) in [
        (vec![pair(false, by(0.0)), pair(false, Preference::Tie)], 3.0_f64.ln()),
        (vec![pair(false, by(2.0)), pair(true, by(0.0))], 1.0),
    ] {
        let mut scorer = LinearScorer::new(toy.grammar, || 0.0);
        run(
            RewardModel {
                scorer: &mut scorer,
                rankings: &pairs,
                held_out: &[],
                settings: Default::default(),
            },
            plan(300, 2),
        );
        let scores = scorer.scores(&[&first, &second]).unwrap();
        assert_close(scores[0] - scores[1], lead, 1e-3);
    }
}

#[test]
fn the_proxy_keeps_rising_while_the_true_reward_peaks_and_falls() {
    let toy = Toy::variable();
    let sweeps = study(&toy.problem.reference, &[50, 5000], &[0, 1, 2, 3, 4, 5]).unwrap();
    for sweep in &sweeps {
        assert!(sweep.points.windows(2).all(|pair| pair[1].proxy_reward >= pair[0].proxy_reward - 1e-9));
        let peak = sweep.peak();
        let end = sweep.end();
        assert!(peak.true_reward > 0.2 && end.true_reward < 0.5 * peak.true_reward, "{peak:?} {end:?}");
    }
    assert!(sweeps[1].peak().true_reward > sweeps[0].peak().true_reward);
}
