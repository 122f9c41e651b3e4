//! Rankings against their pairs, and the options whose gradient no fixture from TRL can check.

use pistar_exact::LinearScorer;
use pistar_methods::dpo::{self, Dpo};
use pistar_methods::loss::negative_entropy;
use pistar_methods::reward_model::{self, RewardModel};
use pistar_methods::{Comparison, Preference, Ranking, Scorer};

use crate::support::*;

/// Two rankings of four, with a tie in one, and their twelve pairs.
fn rankings_and_pairs(toy: &Toy) -> [Vec<Ranking>; 2] {
    let ranking = |prompt, scores: [f64; 4]| Ranking {
        responses: [3, 17, 99, 700].map(|response| toy.grammar.sequence(prompt, response)).into(),
        comparisons: Comparison::of_scores(&scores),
    };
    let rankings = vec![ranking(0, [0.5, 2.0, -1.0, 1.0]), ranking(2, [1.0, 0.0, 1.0, 3.0])];
    let mut pairs = Vec::new();
    for Ranking { responses, comparisons } in &rankings {
        for pair in comparisons {
            pairs.push(Ranking::pair(
                responses[pair.chosen].clone(),
                responses[pair.rejected].clone(),
                pair.preference,
            ));
        }
    }
    assert_eq!(pairs.len(), 12);
    [rankings, pairs]
}

#[test]
fn dpo_makes_the_same_of_a_ranking_of_four_as_of_its_six_pairs() {
    let toy = Toy::variable();
    for (loss, sft_weight) in [(dpo::Settings::default().loss, 0.7), (dpo::Loss::Ipo, 0.0)] {
        let [ranked, paired] = rankings_and_pairs(&toy).map(|rankings| {
            let settings = dpo::Settings { beta: 0.5, loss, sft_weight };
            let mut policy = Watched::new(toy.random_policy(1));
            let method = Dpo {
                policy: &mut policy,
                reference: toy.reference(),
                rankings: &rankings,
                held_out: &[],
                settings,
            };
            let loss = run(method, plan(1, rankings.len()))[0].metrics["loss"];
            [&[loss], policy.updates[0].0.gradient()].concat()
        });
        assert!(ranked[1..].iter().any(|&derivative| derivative != 0.0));
        ranked.into_iter().zip(paired).for_each(|(ranked, paired)| assert_close(ranked, paired, 1e-12));
    }
}

#[test]
fn so_does_a_reward_model() {
    let toy = Toy::variable();
    let [rankings, pairs] = rankings_and_pairs(&toy);
    let [ranked, paired] = [&rankings, &pairs].map(|rows| {
        let mut scorer = LinearScorer::new(toy.grammar, noise(0));
        let settings = reward_model::Settings { centering: 0.1 };
        let reports = run(
            RewardModel { scorer: &mut scorer, rankings: rows, held_out: &[], settings },
            plan(5, rows.len()),
        );
        let scores = scorer.scores(&Ranking::responses_of(&Vec::from_iter(&rankings))).unwrap();
        [vec![reports[4].metrics["loss"]], scores].concat()
    });
    ranked.into_iter().zip(paired).for_each(|(ranked, paired)| assert_close(ranked, paired, 1e-6));
}

#[test]
fn centering_brings_a_pairs_scores_to_either_side_of_zero_and_keeps_their_difference() {
    let toy = Toy::variable();
    let [first, second] = [40, 700].map(|response| toy.grammar.sequence(0, response));
    let rankings =
        &[Preference::CHOSEN, Preference::Tie].map(|one| Ranking::pair(first.clone(), second.clone(), one));
    let mut scorer = LinearScorer::new(toy.grammar, || 0.3);
    let before = scorer.scores(&[&first, &second]).unwrap();
    let settings = reward_model::Settings { centering: 0.01 };
    let reports = run(RewardModel { scorer: &mut scorer, rankings, held_out: &[], settings }, plan(400, 2));

    let margin = before[0] - before[1];
    let pairs_loss = 0.75 * (-margin).exp().ln_1p() + 0.25 * margin.exp().ln_1p();
    assert_close(reports[0].metrics["loss"], pairs_loss + 0.01 * (before[0] + before[1]).powi(2), 1e-12);
    let scores = scorer.scores(&[&first, &second]).unwrap();
    assert_close(scores[0], 3.0_f64.ln() / 2.0, 1e-3);
    assert_close(scores[1], -3.0_f64.ln() / 2.0, 1e-3);
}

#[test]
fn the_entropy_bonus_has_the_entropys_gradient_on_average_over_an_older_policys_tokens() {
    let log_softmax =
        |logits: [f64; 3]| logits.map(|logit| logit - logits.map(f64::exp).iter().sum::<f64>().ln());
    let entropy = |logits| -log_softmax(logits).iter().map(|log_prob| log_prob.exp() * log_prob).sum::<f64>();
    let logits = [0.3, -1.2, 2.0];
    let now = log_softmax(logits);
    let old = log_softmax([0.0, 0.5, 1.0]);
    for moved in 0..3 {
        let of_token = |token: usize| {
            let slope = f64::from(token == moved) - now[moved].exp();
            old[token].exp() * negative_entropy(now[token], old[token], entropy(logits)).derivative * slope
        };
        let nudged =
            |by: f64| entropy(std::array::from_fn(|i| logits[i] + if i == moved { by } else { 0.0 }));
        assert_close((0..3).map(of_token).sum(), (nudged(-1e-6) - nudged(1e-6)) / 2e-6, 1e-8);
    }
}
