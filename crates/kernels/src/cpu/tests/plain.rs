//! The operations as their definitions state them.

use super::Matrix;
use crate::{Activation, Heads, Nonlinearity, Norm, NormKind, Reach};

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn add(a: &Matrix, b: &Matrix) -> Matrix {
    a.iter().zip(b.iter().cycle()).map(|(a, b)| a.iter().zip(b).map(|(a, b)| a + b).collect()).collect()
}

pub fn transposed(matrix: &Matrix) -> Matrix {
    (0..matrix[0].len()).map(|column| matrix.iter().map(|row| row[column]).collect()).collect()
}

pub fn linear(input: &Matrix, weight: &Matrix) -> Matrix {
    input.iter().map(|row| weight.iter().map(|weights| dot(row, weights)).collect()).collect()
}

pub fn log_softmax(row: &[f64], temperature: f64) -> Vec<f64> {
    let log_sum = row.iter().map(|logit| (logit / temperature).exp()).sum::<f64>().ln();
    row.iter().map(|logit| logit / temperature - log_sum).collect()
}

pub fn norm(norm: Norm, input: &Matrix, weight: &[f64]) -> Matrix {
    let one = if norm.kind == NormKind::RmsPlusOne { 1.0 } else { 0.0 };
    let normed = |row: &Vec<f64>| {
        let width = row.len() as f64;
        let mean = if norm.kind == NormKind::Layer { row.iter().sum::<f64>() / width } else { 0.0 };
        let standard_deviation =
            (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width + f64::from(norm.epsilon)).sqrt();
        row.iter().zip(weight).map(|(x, gain)| (x - mean) / standard_deviation * (gain + one)).collect()
    };
    input.iter().map(normed).collect()
}

pub fn norm_heads(kind: Norm, heads: Heads, qkv: &Matrix, weight: &[f64]) -> Matrix {
    let mut normed = qkv.clone();
    for row in &mut normed {
        for (index, head) in row.chunks_mut(heads.size).take(heads.query + heads.key_value).enumerate() {
            let gain = if index < heads.query { &weight[..heads.size] } else { &weight[heads.size..] };
            head.copy_from_slice(&norm(kind, &vec![head.to_vec()], gain)[0]);
        }
    }
    normed
}

/// Φ, by its Taylor series: ½ + φ(x) · (x + x³/3 + x⁵/15 + …).
fn normal_distribution(x: f64) -> f64 {
    let x = x.clamp(-9.0, 9.0);
    let terms =
        (1..400).scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 1))));
    0.5 + (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt() * terms.sum::<f64>()
}

pub fn activate(activation: Activation, input: &Matrix) -> Matrix {
    let function = |x: f64| match activation.function {
        Nonlinearity::Silu => x / (1.0 + (-x).exp()),
        Nonlinearity::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Nonlinearity::Gelu => x * normal_distribution(x),
        Nonlinearity::GeluTanh => {
            0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }
    };
    let row = |row: &Vec<f64>| match activation.gated {
        true => row.iter().zip(&row[row.len() / 2..]).map(|(&gate, up)| function(gate) * up).collect(),
        false => row.iter().copied().map(function).collect(),
    };
    input.iter().map(row).collect()
}

pub fn rotate(heads: Heads, positions: &[u32], frequencies: &[f32], qkv: &Matrix) -> Matrix {
    let mut rotated = qkv.clone();
    for (row, &position) in rotated.iter_mut().zip(positions) {
        for head in row.chunks_mut(heads.size).take(heads.query + heads.key_value) {
            for (pair, &frequency) in frequencies.iter().enumerate() {
                let (sine, cosine) = (f64::from(position) * f64::from(frequency)).sin_cos();
                let x = head[pair];
                let y = head[pair + frequencies.len()];
                (head[pair], head[pair + frequencies.len()]) = (x * cosine - y * sine, y * cosine + x * sine);
            }
        }
    }
    rotated
}

pub fn seen_by(query: usize, subtree_ends: &[u32], reach: Reach) -> Vec<usize> {
    let path: Vec<usize> = (0..=query).filter(|&key| query < subtree_ends[key] as usize).collect();
    match reach {
        Reach::Ancestors => path,
        Reach::Window(tokens) => path[path.len().saturating_sub(tokens)..].to_vec(),
        Reach::WholeSequence => (path[0]..subtree_ends[query] as usize).collect(),
        Reach::Around(tokens) => {
            (path[0]..subtree_ends[query] as usize).filter(|key| key.abs_diff(query) <= tokens).collect()
        }
    }
}

pub fn attention(heads: Heads, subtree_ends: &[u32], reach: Reach, qkv: &Matrix) -> Matrix {
    let part = |token: usize, head: usize| &qkv[token][head * heads.size..][..heads.size];
    let mut output = vec![vec![0.0; heads.query_width()]; qkv.len()];
    for (token, output) in output.iter_mut().enumerate() {
        let seen = seen_by(token, subtree_ends, reach);
        for (head, output) in output.chunks_mut(heads.size).enumerate() {
            let keys = heads.query + head * heads.key_value / heads.query;
            let scores: Vec<f64> =
                seen.iter().map(|&other| dot(part(token, head), part(other, keys))).collect();
            for (&other, log_weight) in seen.iter().zip(log_softmax(&scores, (heads.size as f64).sqrt())) {
                let weight = log_weight.exp();
                output
                    .iter_mut()
                    .zip(part(other, keys + heads.key_value))
                    .for_each(|(sum, value)| *sum += weight * value);
            }
        }
    }
    output
}
