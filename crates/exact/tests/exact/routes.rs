//! Every route, at the lab's full budget, on both built-in languages.

use pistar_exact::{Language, Outcome, Route};
use pistar_methods::{LanguageModel, Sequence};

use crate::support::Toy;

/// The KL to π* that a route which aims there must end within.
fn bound(route: Route) -> Option<f64> {
    match route {
        Route::Exact | Route::DpoPopulation => Some(1e-6),
        Route::Distill => Some(0.003),
        Route::DistillSampled => Some(0.008),
        Route::Rloo => Some(0.014),
        Route::Rft100k => Some(0.015),
        Route::Ppo => Some(0.02),
        Route::Dpo100k => Some(0.03),
        Route::Grpo => Some(0.035),
        Route::GrpoK3 | Route::GrpoK3NoStd | Route::Dpo5k | Route::Rft5k => None,
    }
}

fn check_routes(toy: &Toy) {
    let lab = toy.lab();
    let outcomes =
        lab.compare(&Route::ALL.map(|route| route.trainer(&toy.problem, &lab.budget)), &|_| ()).unwrap();
    let of = |route: Route| -> &Outcome { &outcomes[Route::ALL.iter().position(|&r| r == route).unwrap()] };
    let end = |route| of(route).end.kl_to_optimum;
    let nearest =
        |route| of(route).curve.iter().map(|point| point.position.kl_to_optimum).fold(f64::MAX, f64::min);

    let missed = |&route: &Route| bound(route).is_some_and(|bound| !(-1e-12..bound).contains(&end(route)));
    let misses: Vec<(Route, f64)> =
        Route::ALL.into_iter().filter(missed).map(|route| (route, end(route))).collect();
    assert_eq!(misses, []);

    // Too little data: they come close, then fit its noise.
    assert!((0.04..0.10).contains(&end(Route::Rft5k)), "{}", end(Route::Rft5k));
    assert!((0.15..0.45).contains(&end(Route::Dpo5k)), "{}", end(Route::Dpo5k));
    assert!(nearest(Route::Dpo5k) < 0.5 * end(Route::Dpo5k));

    // k3 in the loss aims elsewhere, further from π_ref, and dividing by the standard deviation weakens it
    // more.
    let optimum = toy.problem.locate(&toy.problem.optimum);
    assert!(end(Route::GrpoK3NoStd) > 5.0 * end(Route::Grpo));
    assert!(end(Route::GrpoK3) > end(Route::GrpoK3NoStd));
    assert!(of(Route::GrpoK3NoStd).end.kl_to_reference > optimum.kl_to_reference);
    assert!(of(Route::GrpoK3).end.kl_to_reference > 2.0 * optimum.kl_to_reference);
}

#[test]
fn routes_arrive_on_the_fixed_length_language() {
    check_routes(&Toy::fixed());
}

#[test]
fn routes_arrive_on_the_variable_length_language() {
    check_routes(&Toy::variable());
}

#[test]
fn routes_arrive_as_closely_over_two_turns_with_a_tool() {
    let toy = Toy::of(&Language::with_tool(0));
    let lab = toy.lab();
    let routes = [Route::Ppo, Route::Rloo, Route::Grpo, Route::Rft100k];
    let outcomes =
        lab.compare(&routes.map(|route| route.trainer(&toy.problem, &lab.budget)), &|_| ()).unwrap();
    for (route, outcome) in routes.into_iter().zip(outcomes) {
        let [start, end] = [outcome.curve[0].position, outcome.end].map(|position| position.kl_to_optimum);
        assert!(start > 0.2 && end < bound(route).unwrap(), "{route} went from {start} to {end}");
    }
}

#[test]
fn the_table_refuses_to_score_or_train_a_tools_token() {
    let toy = Toy::of(&Language::with_tool(0));
    let right = toy.grammar.sequence(1, 300);
    let (prompt, rest) = right.tokens().split_at(toy.grammar.prompt_length());
    assert_eq!(right.trained_mask()[prompt.len()..], [true, true, false, true, true]);
    assert!(toy.reference().log_probs(&[&right], 1.0).is_ok());
    assert!(toy.reference().log_probs(&[&Sequence::from_response(prompt, rest)], 1.0).is_err());
}
