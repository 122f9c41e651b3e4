//! Drawing tokens by inverting the cumulative distribution, with one random number each.

use rayon::prelude::*;

use super::Cpu;
use super::buffer::Buffer;
use super::simd::{sum, vectorized};
use super::softmax::{self, TERMS_IN_A_SUM};
use crate::{Draw, Sampled, Truncation, profile};

pub(super) fn sample(
    cpu: &Cpu,
    temperature: f64,
    truncation: Truncation,
    draws: &[Draw],
    mut logits: Buffer,
) -> Vec<Sampled> {
    softmax::forward(cpu, temperature, &[], &mut logits);
    let _timer = profile::kernel("sample");
    let draw = |draw: &Draw| {
        let probabilities = logits.row(draw.row as usize);
        let token = if truncation == Truncation::default() {
            draw_from_all(cpu.isa, probabilities, draw.uniform)
        } else {
            draw_from_likeliest(probabilities, truncation, draw.uniform)
        };
        Sampled { token: token as u32, log_prob: f64::from(probabilities[token]).ln() }
    };
    draws.par_iter().with_min_len(4).map(draw).collect()
}

/// The index at which the running total of `masses` passes `point`, and how far into that mass the point
/// lies. Where rounding leaves the total short, it is the last index with any mass.
fn locate(masses: impl Iterator<Item = f32>, mut point: f64) -> (usize, f64) {
    let mut found = (0, 0.0);
    for (index, mass) in masses.enumerate().filter(|&(_, mass)| mass > 0.0) {
        found = (index, point);
        point -= f64::from(mass);
        if point < 0.0 {
            break;
        }
    }
    found
}

vectorized! {
    fn draw_from_all<S>(simd, probabilities: &[f32], uniform: f64) -> usize {
        let mut masses = Vec::with_capacity(probabilities.len().div_ceil(TERMS_IN_A_SUM));
        for part in probabilities.chunks(TERMS_IN_A_SUM) {
            masses.push(sum(simd, part));
        }
        let (part, rest) = locate(masses.into_iter(), uniform);
        let first = part * TERMS_IN_A_SUM;
        first + locate(probabilities[first..].iter().copied().take(TERMS_IN_A_SUM), rest).0
    }
}

fn draw_from_likeliest(probabilities: &[f32], truncation: Truncation, uniform: f64) -> usize {
    let likelier = |a: &usize, b: &usize| probabilities[*b].total_cmp(&probabilities[*a]).then(a.cmp(b));
    let mut tokens: Vec<usize> = (0..probabilities.len()).collect();
    if let Some(keep) = truncation.top_k.filter(|&keep| (1..tokens.len()).contains(&keep)) {
        tokens.select_nth_unstable_by(keep, likelier);
        tokens.truncate(keep);
    }
    let mass = |&token: &usize| probabilities[token];
    let total = |tokens: &[usize]| tokens.iter().map(mass).map(f64::from).sum::<f64>();
    let whole = total(&tokens);
    if let Some(share) = truncation.top_p.filter(|_| whole.is_finite()) {
        // Tokens below this hold less than top-p leaves out, all together, so they needn't be sorted.
        let least = 0.5 * (1.0 - share) * whole / tokens.len() as f64;
        tokens.retain(|token| f64::from(mass(token)) >= least);
    }
    tokens.sort_unstable_by(likelier);
    if let Some(share) = truncation.top_p {
        tokens.truncate(1 + locate(tokens.iter().map(mass), share * whole).0);
    }
    tokens[locate(tokens.iter().map(mass), uniform * total(&tokens)).0]
}
