//! Softmax, the KL divergence and sampling, against float64 code.

use super::*;
use crate::{Draw, Pick, Truncation};

const TEMPERATURE: f64 = 0.8;

#[test]
fn softmax_and_its_gradient() {
    for vocabulary in [3, 53, 50_257] {
        let logits = scaled(random(3, vocabulary, 0), 16.0);
        let picks = [(0, 1), (2, 0), (0, 2), (0, 1)].map(|(row, token)| Pick { row, token });
        let derivatives = vec![vec![0.5, -1.0, 2.0, 0.25]];
        let picked = |logits: &Matrix| -> Matrix {
            vec![
                picks
                    .iter()
                    .map(|pick| {
                        plain::log_softmax(&logits[pick.row as usize], TEMPERATURE)[pick.token as usize]
                    })
                    .collect(),
            ]
        };
        for cpu in every_cpu() {
            let mut buffer = upload(&cpu, &logits);
            let scores = cpu.softmax(TEMPERATURE, &picks, &mut buffer).unwrap();
            for ((score, expected), pick) in scores.iter().zip(&picked(&logits)[0]).zip(picks) {
                let log_probs = plain::log_softmax(&logits[pick.row as usize], TEMPERATURE);
                let entropy: f64 = log_probs.iter().map(|log_prob| -log_prob * log_prob.exp()).sum();
                assert!((score.log_prob - expected).abs() < 5e-6 && (score.entropy - entropy).abs() < 5e-6);
            }
            cpu.softmax_backward(TEMPERATURE, &picks, &derivatives[0], &mut buffer).unwrap();
            assert_gradient(&cpu, &buffer, &logits, &derivatives, picked);
        }
    }
}

#[test]
fn a_long_tail_of_tiny_probabilities_is_not_lost() {
    let mut logits = vec![vec![-17.0; 50_000]];
    logits[0][0] = 0.0;
    for cpu in every_cpu() {
        let scores = cpu.softmax(1.0, &[Pick { row: 0, token: 0 }], &mut upload(&cpu, &logits)).unwrap();
        assert!((scores[0].log_prob - plain::log_softmax(&logits[0], 1.0)[0]).abs() < 2e-5);
    }
}

#[test]
fn a_logit_that_is_not_finite_shows_in_the_result() {
    for (cpu, bad) in
        every_cpu().into_iter().flat_map(|cpu| [f64::NAN, f64::INFINITY].map(|bad| (cpu.clone(), bad)))
    {
        let mut logits = random(1, 40, 0);
        logits[0][20] = bad;
        let scores = cpu.softmax(1.0, &[Pick { row: 0, token: 0 }], &mut upload(&cpu, &logits)).unwrap();
        assert!(!scores[0].log_prob.is_finite(), "{:?}", cpu.isa);
    }
}

#[test]
fn kl_divergence_and_its_gradient() {
    let logits = scaled(random(3, 301, 0), 4.0);
    let teacher = scaled(random(3, 301, 1), 64.0);
    let weights = vec![vec![0.5, 0.0, 2.0]];
    let divergences = |logits: &Matrix| -> Matrix {
        let kl = |(ours, theirs): (&Vec<f64>, &Vec<f64>)| {
            let p = plain::log_softmax(ours, TEMPERATURE);
            let q = plain::log_softmax(theirs, TEMPERATURE);
            p.iter().zip(q).map(|(p, q)| p.exp() * (p - q)).sum()
        };
        vec![logits.iter().zip(&teacher).map(kl).collect()]
    };
    for cpu in every_cpu() {
        let mut buffer = upload(&cpu, &logits);
        let kls = cpu.kl_divergence(TEMPERATURE, &weights[0], &upload(&cpu, &teacher), &mut buffer).unwrap();
        assert_matches(&cpu, &upload(&cpu, &vec![kls]), &divergences(&logits), 1e-6);
        assert_gradient(&cpu, &buffer, &logits, &weights, divergences);
    }
}

#[test]
fn sampling_inverts_the_cumulative_distribution() {
    let mut logits = scaled(random(2, 700, 0), 2.0);
    (logits[1][0], logits[1][699]) = (-500.0, -500.0);
    let log_probs = plain::log_softmax(&logits[1], TEMPERATURE);
    // The middle of each possible token's interval, and then the two ends of the whole.
    let middle = |token: usize| {
        log_probs[..token].iter().map(|log_prob| log_prob.exp()).sum::<f64>() + log_probs[token].exp() / 2.0
    };
    let cases: Vec<(usize, f64)> =
        (1..699).map(|token| (token, middle(token))).chain([(1, 0.0), (698, 1.0 - 1e-16)]).collect();
    let draws: Vec<Draw> = cases.iter().map(|&(_, uniform)| Draw { row: 1, uniform }).collect();
    for cpu in every_cpu() {
        let sampled = cpu.sample(TEMPERATURE, Truncation::default(), &draws, upload(&cpu, &logits)).unwrap();
        for (sampled, &(token, _)) in sampled.iter().zip(&cases) {
            assert_eq!(sampled.token as usize, token);
            assert!((sampled.log_prob - log_probs[token]).abs() < 5e-6);
        }
    }
}
