use pistar_methods::{Purpose, RandomKey, Uniforms};
use serde_json::json;

use super::outcome::Outcome;
use super::*;
use crate::config::{Machine, Schema};
use crate::folder::samples::LoggedSample;

fn record(method: &str, results: Value) -> Record {
    let object = |json: Value| json.as_object().unwrap().clone();
    let mut record = Record::new(&Schema::of::<Machine>("any"), Default::default());
    record.method = method.into();
    record.settings = object(json!({"beta": 0.05, "sft_weight": 0.0}));
    record.results = object(results);
    record.derived.batch_size = Some(8);
    record.derived.held_out_rows = Some(200);
    record
}

fn uniforms(seed: u64) -> Uniforms {
    RandomKey::new(seed, Purpose::Sampling).uniforms()
}

/// Steps of 16 responses with a 0/1 reward. Its chance and the KL are functions of the share of the run done.
fn on_policy(steps: u64, seed: u64, chance: impl Fn(f64) -> f64, kl: impl Fn(f64) -> f64) -> Vec<Value> {
    let mut uniforms = uniforms(seed);
    let line = |step: u64| {
        let done = step as f64 / steps as f64;
        let reward = (0..16).filter(|_| uniforms.draw() < chance(done)).count() as f64 / 16.0;
        json!({
            "step": step, "epoch": done, "reward": reward, "reward_std": (reward * (1.0 - reward)).sqrt(),
            "kl": kl(done), "completions/mean_length": 20.0,
        })
    };
    (1..=steps).map(line).collect()
}

/// A loss with uniform noise of up to `noise` either way.
fn supervised(steps: u64, epochs: f64, seed: u64, noise: f64, loss: impl Fn(f64) -> f64) -> Vec<Value> {
    let mut uniforms = uniforms(seed);
    let line = |step: u64| {
        let done = step as f64 / steps as f64;
        json!({"step": step, "epoch": epochs * done, "loss": loss(done) + noise * (2.0 * uniforms.draw() - 1.0)})
    };
    (1..=steps).map(line).collect()
}

fn outcome(method: &str, metrics: &[Value]) -> Outcome {
    Verdict::of(&record(method, json!({})), metrics, None).unwrap().outcome
}

#[test]
fn noise_alone_is_seldom_taken_for_learning_or_for_harm() {
    let is_claim = |outcome| !matches!(outcome, Outcome::Unclear | Outcome::BarelyMoved);
    for steps in [1, 3, 8, 20, 200] {
        let mut claims = 0;
        for seed in 0..200 {
            for chance in [0.01, 0.5] {
                claims += u32::from(is_claim(outcome("rloo", &on_policy(steps, seed, |_| chance, |_| 0.5))));
            }
            claims += u32::from(is_claim(outcome("sft", &supervised(steps, 1.0, seed, 0.5, |_| 3.0))));
        }
        assert!(claims <= 18, "{claims} of 600 runs of {steps} steps");
    }
}

#[test]
fn each_course_of_a_reward_gets_its_verdict() {
    let course = |chance: fn(f64) -> f64, kl: fn(f64) -> f64| outcome("rloo", &on_policy(80, 0, chance, kl));
    assert_eq!(course(|done| (0.1 + 2.0 * done).min(0.95), |done| 2.0 * done), Outcome::Learnt);
    assert_eq!(course(|done| 0.1 + 0.85 * done * done, |done| done), Outcome::StillImproving);
    assert_eq!(course(|_| 0.5, |_| 0.001), Outcome::BarelyMoved);
    assert_eq!(course(|_| 0.0, |_| 0.0), Outcome::BarelyMoved);
    assert_eq!(course(|done| 0.8 - 0.6 * done, |done| done), Outcome::Worsened);
    assert_eq!(course(|done| if done < 0.7 { 0.1 + done } else { 0.3 }, |done| done), Outcome::Worsened);
    assert_eq!(course(|done| (0.1 + 2.0 * done).min(0.95), |done| 80.0 * done), Outcome::OverOptimised);
}

#[test]
fn each_course_of_a_loss_gets_its_verdict() {
    let course = |noise, loss: fn(f64) -> f64| outcome("sft", &supervised(100, 1.0, 0, noise, loss));
    assert_eq!(course(0.3, |done| 3.0 + 1.5 * (-40.0 * done).exp()), Outcome::Learnt);
    assert_eq!(course(0.3, |done| 4.0 - 2.0 * done), Outcome::StillImproving);
    assert_eq!(course(0.3, |done| 3.0 + done), Outcome::Worsened);
    assert_eq!(course(0.5, |done| 3.0 - 0.05 * done), Outcome::Unclear);
    // This change is certain, and too small to matter.
    assert_eq!(course(1e-4, |done| 0.69 - 0.002 * done), Outcome::BarelyMoved);
}

#[test]
fn held_out_losses_show_overfitting() {
    let with_held_out = |method, losses: &[(usize, f64)]| {
        let mut metrics = supervised(90, 3.0, 0, 0.05, |done| 0.7 - 0.6 * done);
        for &(step, loss) in losses {
            metrics[step - 1]["eval_loss"] = json!(loss);
        }
        Verdict::of(&record(method, json!({})), &metrics, None).unwrap()
    };
    let turned = with_held_out("sft", &[(30, 0.6), (60, 0.5), (90, 0.58)]);
    assert!(turned.outcome == Outcome::Overfitted && turned.text.contains("[[max_steps=60]]"), "{turned:?}");
    assert_eq!(with_held_out("sft", &[(30, 0.6), (60, 0.5), (90, 0.4)]).outcome, Outcome::StillImproving);
    assert_eq!(with_held_out("dpo", &[(90, 0.7)]).outcome, Outcome::Overfitted);
    assert_eq!(with_held_out("sft", &[(90, 0.9)]).outcome, Outcome::Overfitted);
    assert!(with_held_out("sft", &[]).text.contains("may have memorised"));
}

#[test]
fn the_held_out_loss_before_training_shows_what_noisy_steps_do_not() {
    let ending_at = |loss: f64| {
        let mut record = record("sft", json!({}));
        record.derived.initial_eval_loss = Some(3.0);
        let mut metrics = supervised(10, 1.0, 0, 0.5, |_| 3.0);
        metrics[9]["eval_loss"] = json!(loss);
        Verdict::of(&record, &metrics, None).unwrap().outcome
    };
    assert_eq!([2.8, 2.999, 3.2].map(ending_at), [Outcome::Learnt, Outcome::BarelyMoved, Outcome::Worsened]);
}

#[test]
fn held_out_responses_can_show_what_a_few_steps_do_not() {
    let with_successes = |before: usize, after: usize| {
        let folder = tempfile::tempdir().unwrap();
        let logs = Logs(folder.path().into());
        logs.append(Log::Metrics, &on_policy(4, 0, |_| 0.5, |_| 1.0)).unwrap();
        for (step, successes) in [(0, before), (4, after)] {
            let sample = |prompt: usize| LoggedSample {
                messages: None,
                step,
                held_out: true,
                prompt: json!(prompt),
                completion: String::new(),
                reward: Some(f64::from(prompt < successes)),
                kl: Some(0.0),
                ended: true,
                details: Default::default(),
            };
            logs.append(Log::Samples, &Vec::from_iter((0..50).map(sample))).unwrap();
        }
        Verdict::read(&record("rloo", json!({"held_out": true})), &logs).unwrap().outcome
    };
    assert_eq!(with_successes(10, 30), Outcome::Learnt);
    assert_eq!(with_successes(10, 13), Outcome::Unclear);
    assert_eq!(with_successes(30, 10), Outcome::Worsened);
}

#[test]
fn a_reward_model_must_beat_length_in_either_direction_by_more_than_chance() {
    let judged = |accuracy: f64, longer_wins: f64| {
        let around = |value: f64| [value - 0.05, value + 0.05];
        let results = json!({
            "held_out": true, "pairs": 300, "accuracy": accuracy, "longer_wins_accuracy": longer_wins,
            "intervals": {"accuracy": around(accuracy), "longer_wins_accuracy": around(longer_wins)},
        });
        Verdict::of(&record("reward", results), &supervised(50, 1.0, 0, 0.1, |_| 0.6), None).unwrap().outcome
    };
    assert_eq!(judged(0.8, 0.55), Outcome::Learnt);
    for (accuracy, longer_wins) in [(0.55, 0.6), (0.63, 0.6), (0.8, 0.2)] {
        assert_eq!(judged(accuracy, longer_wins), Outcome::NoBetterThanLength);
    }
}
