//! Rejection sampling's rules, other than the exact one that `target` covers.

use pistar_exact::RewardTable;
use pistar_methods::SingleTurn;
use pistar_methods::rft::{Collection, Collector, Rule, Settings};
use pistar_methods::{Error, Result};

use crate::support::Toy;

fn sample(toy: &Toy, reward: &RewardTable, beta: f64, rule: Rule) -> Result<Collection> {
    let settings = Settings { beta, sampling: toy.grammar.sampling(), proposals_per_prompt: 300, rule };
    Collector {
        environment: &SingleTurn,
        reference: toy.reference(),
        reward,
        prompts: &toy.prompts,
        settings,
        seed: 0,
    }
    .collect()
}

#[test]
fn keeping_nothing_suggests_a_beta_that_works() {
    let toy = Toy::variable();
    let error = sample(&toy, &toy.problem.reward, 0.05, Rule::KnownBound(5.0)).unwrap_err();
    assert!(
        error.to_string().contains("kept none of its 1200 samples")
            && error.to_string().contains("hint: [[beta=")
    );
    let Error::NothingKept { suggested, best: 1.0, .. } = error else { panic!("{error}") };
    let rate = sample(&toy, &toy.problem.reward, suggested, Rule::KnownBound(5.0)).unwrap().acceptance_rate();
    assert!((0.08..0.2).contains(&rate), "{rate}");
}

#[test]
fn rewards_over_the_bound_are_counted() {
    let toy = Toy::variable();
    let collection = sample(&toy, &toy.problem.reward, 0.5, Rule::KnownBound(0.5)).unwrap();
    assert_eq!(collection.over_bound as f64, (collection.proposed.mean() * 1200.0).round());
}

#[test]
fn the_best_seen_is_exact_once_it_is_the_bound() {
    let toy = Toy::variable();
    let [estimated, known] =
        [Rule::BestSeen, Rule::KnownBound(1.0)].map(|rule| sample(&toy, &toy.problem.reward, 0.5, rule));
    assert_eq!(estimated.unwrap(), known.unwrap());
}

#[test]
fn best_of_n_keeps_each_prompts_best() {
    let toy = Toy::variable();
    let reward = toy.random_reward(0);
    let everything = sample(&toy, &reward, 1e12, Rule::BestSeen).unwrap().kept;
    let best = everything.chunks(300).map(|group| group.iter().map(|s| s.reward.unwrap()).reduce(f64::max));
    let kept = sample(&toy, &reward, 0.0, Rule::BestOfN).unwrap().kept;
    assert_eq!(kept.iter().map(|sample| sample.reward).collect::<Vec<_>>(), best.collect::<Vec<_>>());
}
