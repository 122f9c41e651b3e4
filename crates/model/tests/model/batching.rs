//! A prefix tree gives the results of its sequences taken one at a time, for any token budget.

use pistar_kernels::Cpu;
use pistar_methods::{Critic, LanguageModel, Place, Policy, Scorer, Sequence};
use pistar_model::{Limits, NamedTensors, Role};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::*;

/// Few distinct tokens, so that sequences share prefixes, repeat, and end inside each other.
fn sequence() -> impl Strategy<Value = Sequence> {
    vec((0..3_u32, prop::bool::weighted(0.6)), 1..14).prop_map(|marked| {
        let (tokens, trained): (Vec<u32>, Vec<bool>) = marked.into_iter().unzip();
        masked(tokens, &trained)
    })
}

/// From one to four responses to a prompt.
fn group() -> impl Strategy<Value = Vec<Sequence>> {
    (vec(0..2_u32, 1..6), vec(vec(0..3_u32, 1..10), 1..5)).prop_map(|(prompt, responses)| {
        responses.iter().map(|response| Sequence::from_response(&prompt, response)).collect()
    })
}

/// Each derivative depends on all of the group's outputs.
fn group_loss(index: usize, outputs: &[f64]) -> Vec<f64> {
    let mixed: f64 =
        outputs.iter().zip([0.1, -0.1, 0.05, -0.07]).map(|(output, weight)| weight * output).sum();
    (0..outputs.len()).map(|member| derivative(index, member, mixed)).collect()
}

/// An arbitrary smooth loss, different for each output.
fn derivative(sequence: usize, token: usize, output: f64) -> f64 {
    0.1 * (output + sequence as f64 + 0.3 * token as f64).sin()
}

#[track_caller]
fn assert_same_gradients(together: NamedTensors, alone: NamedTensors) {
    let largest = alone.values().flatten().fold(1.0_f32, |most, gradient| most.max(gradient.abs()));
    assert_tensors_close(&together, &alone, 2e-5 * f64::from(largest));
}

proptest! {
    #![proptest_config(seeded(160))]

    #[test]
    fn token_losses(name in select(&LANGUAGE_MODELS[..]), sequences in vec(sequence(), 1..10), tokens in 1..60_usize) {
        let cpu = Cpu::new();
        let mut together = causal(&cpu, name, Role::Trained, budget(tokens));
        let mut alone = causal(&cpu, name, Role::Trained, Limits::default());
        let log_probs = together.log_probs(&all(&sequences), 0.9).unwrap();
        let mut calls = 0;
        together.learn_tokens(&all(&sequences), 0.9, &mut |at, score| {
            calls += 1;
            derivative(at.sequence, at.token, score.log_prob)
        }).unwrap();

        for (index, sequence) in sequences.iter().enumerate() {
            alone.learn_tokens(&[sequence], 0.9, &mut |at, score| {
                assert_close("log-probability", &[log_probs[index][at.token]], &[score.log_prob], 2e-5);
                derivative(index, at.token, score.log_prob)
            }).unwrap();
        }
        prop_assert_eq!(calls, sequences.iter().map(Sequence::trained_count).sum::<usize>());
        assert_same_gradients(together.gradients().unwrap(), alone.gradients().unwrap());
    }

    #[test]
    fn total_losses(name in select(&LANGUAGE_MODELS[..]), mut sequences in vec(sequence(), 1..10), tokens in 1..60_usize) {
        let cpu = Cpu::new();
        let mut together = causal(&cpu, name, Role::Trained, budget(tokens));
        let mut alone = causal(&cpu, name, Role::Trained, Limits::default());
        sequences.push(Sequence::from_response(&[1, 2], &[]));
        let loss = |index, total: f64| derivative(index, 0, 0.1 * total);
        let mut totals = vec![Vec::new(); sequences.len()];
        together.learn_totals(&Vec::from_iter(sequences.chunks(1)), 0.7, &mut |index, own| {
            totals[index].push(own[0]);
            vec![loss(index, own[0])]
        }).unwrap();

        for (index, sequence) in sequences.iter().enumerate() {
            let total: f64 = alone.log_probs(&[sequence], 0.7).unwrap()[0].iter().sum();
            assert_close("total", &totals[index], &[total], 2e-5);
            alone.learn_tokens(&[sequence], 0.7, &mut |_, _| loss(index, total)).unwrap();
        }
        assert_same_gradients(together.gradients().unwrap(), alone.gradients().unwrap());
    }

    #[test]
    fn group_losses(name in select(&LANGUAGE_MODELS[..]), groups in vec(group(), 1..6), tokens in 1..60_usize) {
        let cpu = Cpu::new();
        let mut together = causal(&cpu, name, Role::Trained, budget(tokens));
        let mut alone = causal(&cpu, name, Role::Trained, Limits::default());
        together.learn_totals(&Vec::from_iter(groups.iter().map(Vec::as_slice)), 1.0, &mut group_loss).unwrap();

        for (index, group) in groups.iter().enumerate() {
            let totals = Vec::from_iter(group.iter().map(|side| alone.total_log_probs(&[side]).unwrap()[0]));
            for (side, derivative) in group.iter().zip(group_loss(index, &totals)) {
                alone.learn_tokens(&[side], 1.0, &mut |_, _| derivative).unwrap();
            }
        }
        assert_same_gradients(together.gradients().unwrap(), alone.gradients().unwrap());
    }

    #[test]
    fn values(sequences in vec(sequence(), 1..10), tokens in 1..60_usize) {
        let cpu = Cpu::new();
        let (mut together, mut alone) = (scalar(&cpu, budget(tokens)), scalar(&cpu, Limits::default()));
        let values = together.values(&all(&sequences)).unwrap();
        together.learn_values(&all(&sequences), &mut |at: Place, value| derivative(at.sequence, at.token, value)).unwrap();

        for (index, sequence) in sequences.iter().enumerate() {
            // A value is the score of what comes before its token.
            for (value, position) in values[index].iter().zip(sequence.trained_positions()) {
                let before = sequence.clone().truncated(position);
                assert_close("value", &[*value], &alone.scores(&[&before]).unwrap(), 2e-5);
            }
            alone.learn_values(&[sequence], &mut |at, value| derivative(index, at.token, value)).unwrap();
        }
        assert_same_gradients(together.gradients().unwrap(), alone.gradients().unwrap());
    }

    #[test]
    fn scores(groups in vec(group(), 1..6), tokens in 1..60_usize) {
        let cpu = Cpu::new();
        let (mut together, mut alone) = (scalar(&cpu, budget(tokens)), scalar(&cpu, Limits::default()));
        together.learn_scores(&Vec::from_iter(groups.iter().map(Vec::as_slice)), &mut group_loss).unwrap();

        for (index, group) in groups.iter().enumerate() {
            let scores = Vec::from_iter(group.iter().map(|side| alone.scores(&[side]).unwrap()[0]));
            for (side, derivative) in group.iter().zip(group_loss(index, &scores)) {
                let followed = Sequence::from_response(side.tokens(), &[0]);
                alone.learn_values(&[&followed], &mut |_, _| derivative).unwrap();
            }
        }
        assert_same_gradients(together.gradients().unwrap(), alone.gradients().unwrap());
    }
}
