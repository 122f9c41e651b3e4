//! Softmax over the vocabulary, its gradient, and the KL between two rows of logits.

use pulp::Simd;
use rayon::prelude::*;

use super::Cpu;
use super::buffer::Buffer;
use super::rows::scale_row;
use super::simd::{Vector, each_vector, largest, scale, vectorized};
use crate::operands::sharpness_at;
use crate::{Pick, PickScore, profile};

/// Sums move to float64 after this many terms: in float32 a long tail of tiny probabilities would be lost.
pub(super) const TERMS_IN_A_SUM: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Normaliser {
    largest: f32,
    /// Σ exp(e), with e = sharpness · (logit − largest).
    sum: f64,
    /// Σ e · exp(e).
    weighted_sum: f64,
}

/// Replaces a row with softmax(sharpness · row).
#[inline(always)]
pub(super) fn normalise<S: Simd>(simd: S, sharpness: f32, row: &mut [f32]) -> Normaliser {
    let largest = largest(simd, row);
    let mut sum = 0.0;
    let mut weighted_sum = 0.0;
    for part in row.chunks_mut(TERMS_IN_A_SUM) {
        let mut terms = Vector::splat(simd, 0.0);
        let mut weighted = Vector::splat(simd, 0.0);
        each_vector!(simd, part.len(), |at| {
            let exponent = (at.load(part) - largest) * sharpness;
            let term = at.or(exponent.exp(), 0.0);
            terms = terms + term;
            weighted = term.mul_add(exponent, weighted);
            at.store(part, term);
        });
        sum += f64::from(terms.sum());
        weighted_sum += f64::from(weighted.sum());
    }
    scale(simd, (1.0 / sum) as f32, row);
    Normaliser { largest, sum, weighted_sum }
}

vectorized! {
    fn normalise_row<S>(simd, sharpness: f32, row: &mut [f32]) -> Normaliser {
        normalise(simd, sharpness, row)
    }
}

pub(super) fn forward(cpu: &Cpu, temperature: f64, picks: &[Pick], logits: &mut Buffer) -> Vec<PickScore> {
    let _timer = profile::kernel("softmax");
    let picked: Vec<f32> =
        picks.iter().map(|pick| logits.row(pick.row as usize)[pick.token as usize]).collect();
    let sharpness = sharpness_at(temperature);
    let rows: Vec<Normaliser> =
        logits.par_rows().map(|(_, row)| normalise_row(cpu.isa, sharpness, row)).collect();
    let score = |(pick, logit): (&Pick, f32)| {
        let row = rows[pick.row as usize];
        let log_prob = f64::from((logit - row.largest) * sharpness) - row.sum.ln();
        PickScore { log_prob, entropy: row.sum.ln() - row.weighted_sum / row.sum }
    };
    picks.iter().zip(picked).map(score).collect()
}

/// The gradient of log p(token) is (one-hot − p) / temperature.
pub(super) fn backward(
    cpu: &Cpu,
    temperature: f64,
    picks: &[Pick],
    derivatives: &[f64],
    probabilities: &mut Buffer,
) {
    let _timer = profile::kernel("softmax, backward");
    assert_eq!(picks.len(), derivatives.len());
    let mut totals = vec![0.0; probabilities.shape.rows];
    for (pick, derivative) in picks.iter().zip(derivatives) {
        totals[pick.row as usize] += derivative;
    }
    probabilities
        .par_rows()
        .for_each(|(row, values)| scale_row(cpu.isa, (-totals[row] / temperature) as f32, values));
    for (pick, derivative) in picks.iter().zip(derivatives) {
        probabilities.row_mut(pick.row as usize)[pick.token as usize] += (derivative / temperature) as f32;
    }
}

pub(super) fn kl_divergence(
    cpu: &Cpu,
    temperature: f64,
    weights: &[f64],
    teacher: &Buffer,
    logits: &mut Buffer,
) -> Vec<f64> {
    let _timer = profile::kernel("KL divergence");
    assert!(teacher.shape == logits.shape && weights.len() == logits.shape.rows);
    let sharpness = sharpness_at(temperature);
    let divergence = |scratch: &mut Vec<f32>, (row, logits): (usize, &mut [f32])| {
        scratch.resize(logits.len(), 0.0);
        kl_row(cpu.isa, sharpness, weights[row] as f32, teacher.row(row), logits, scratch)
    };
    logits.par_rows().map_init(Vec::new, divergence).collect()
}

vectorized! {
    /// With d = log p − log q, the KL is Σ p·d and its gradient is sharpness · p·(d − KL).
    fn kl_row<S>(simd, sharpness: f32, weight: f32, teacher: &[f32], logits: &mut [f32], p: &mut [f32]) -> f64 {
        p.copy_from_slice(teacher);
        let theirs = normalise(simd, sharpness, p);
        p.copy_from_slice(logits);
        let ours = normalise(simd, sharpness, p);
        let shift = (theirs.sum / ours.sum).ln() as f32;

        let mut kl = 0.0;
        let parts = logits.chunks_mut(TERMS_IN_A_SUM).zip(teacher.chunks(TERMS_IN_A_SUM)).zip(p.chunks(TERMS_IN_A_SUM));
        for ((logits, teacher), p) in parts {
            let mut terms = Vector::splat(simd, 0.0);
            each_vector!(simd, p.len(), |at| {
                let d = ((at.load(logits) - ours.largest) - (at.load(teacher) - theirs.largest)) * sharpness + shift;
                terms = at.load(p).mul_add(d, terms);
                at.store(logits, d);
            });
            kl += f64::from(terms.sum());
        }
        each_vector!(simd, p.len(), |at| {
            at.store(logits, at.load(p) * (at.load(logits) - kl as f32) * (weight * sharpness));
        });
        kl
    }
}
