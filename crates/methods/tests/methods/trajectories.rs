//! Which of a trajectory's tokens count, and how trajectories are stored and sent.

use pistar_methods::rft::Collection;
use pistar_methods::{Prompt, Response, Sample, Trajectory, Turn};

/// A collection as a checkpoint of format 1 holds it.
const FORMAT_1: &str = concat!(
    r#"{"prompts_done":1,"kept":[{"episode":{"prompt":{"id":3,"tokens":[8,9]},"#,
    r#""response":{"tokens":[1,2],"log_probs":[-0.5,-1.25],"ended":true}},"reward":0.75,"kl":0.0}],"#,
    r#""proposed":{"count":2.0,"mean":0.5,"squared_deviations":0.125},"over_bound":0,"refused":[]}"#,
);

fn one_turn() -> Trajectory {
    let response = Response { tokens: vec![1, 2], log_probs: vec![-0.5, -1.25], ended: true };
    Trajectory::single_turn(Prompt { id: 3, tokens: vec![8, 9] }, response)
}

fn several_turns() -> Trajectory {
    let mut trajectory = one_turn();
    trajectory.turns.push(Turn::Environment(vec![70, 80]));
    trajectory.turns.push(Turn::Policy(Response { tokens: vec![3], log_probs: vec![-2.0], ended: false }));
    trajectory.turns.push(Turn::Environment(vec![90]));
    trajectory
}

#[test]
fn only_the_policys_tokens_are_trained() {
    let trajectory = several_turns();
    let sequence = trajectory.sequence();
    assert_eq!(sequence.tokens(), [8, 9, 1, 2, 70, 80, 3, 90]);
    assert_eq!(Vec::from_iter(sequence.trained_positions()), [2, 3, 6]);
    assert_eq!(trajectory.tokens(), [1, 2, 70, 80, 3, 90]);
    assert_eq!(trajectory.policy_tokens(), [1, 2, 3]);
    assert_eq!(trajectory.log_probs(), [-0.5, -1.25, -2.0]);
}

#[test]
fn the_policys_last_turn_says_whether_a_trajectory_ended() {
    let mut trajectory = several_turns();
    assert!(!trajectory.ended());
    trajectory.turns.truncate(2);
    assert!(trajectory.ended());
}

#[test]
fn a_collection_of_format_1_reads_and_writes_unchanged() {
    let collection: Collection = serde_json::from_str(FORMAT_1).unwrap();
    assert_eq!(collection.kept, [Sample { trajectory: one_turn(), reward: Some(0.75), kl: 0.0 }]);
    assert_eq!(serde_json::to_string(&collection).unwrap(), FORMAT_1);
}

#[test]
fn any_trajectory_survives_a_checkpoint_and_an_exchange_between_ranks() {
    for trajectory in [one_turn(), several_turns(), Trajectory { turns: Vec::new(), ..one_turn() }] {
        let mut collection = Collection::default();
        collection.kept.push(Sample { trajectory, reward: None, kl: 0.5 });
        let json = serde_json::to_string(&collection).unwrap();
        assert_eq!(serde_json::from_str::<Collection>(&json).unwrap(), collection);
        let bytes = postcard::to_stdvec(&collection).unwrap();
        assert_eq!(postcard::from_bytes::<Collection>(&bytes).unwrap(), collection);
    }
}

#[test]
fn a_stored_trajectory_with_only_a_prompt_is_refused() {
    let error = serde_json::from_str::<Trajectory>(r#"{"prompt":{"id":0,"tokens":[1]}}"#).unwrap_err();
    assert!(error.to_string().contains("one of `response` and `turns`"), "{error}");
}
