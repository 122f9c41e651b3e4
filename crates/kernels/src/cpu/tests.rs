//! Every kernel, on every instruction set that this machine has, against plain float64 code. Gradients are
//! checked by finite differences of that code.

mod experts;
mod layers;
mod plain;
mod recurrence;
mod vocabulary;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Cpu;
use super::buffer::Buffer;
use super::simd::Isa;
use crate::{Backend, DType, Instructions, Shape};

type Matrix = Vec<Vec<f64>>;

fn every_cpu() -> Vec<Cpu> {
    let real = Instructions::available().into_iter().map(|set| Cpu::with_instructions(set).unwrap());
    real.chain([Cpu { isa: Isa::Emulated512, ..Cpu::new() }]).collect()
}

/// Values in (−1, 1) that bfloat16 holds exactly.
fn random(rows: usize, columns: usize, seed: u64) -> Matrix {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    (0..rows)
        .map(|_| (0..columns).map(|_| f64::from(random.random_range(-127..=127)) / 128.0).collect())
        .collect()
}

fn scaled(matrix: Matrix, factor: f64) -> Matrix {
    matrix.into_iter().map(|row| row.into_iter().map(|value| value * factor).collect()).collect()
}

fn upload_as(cpu: &Cpu, matrix: &Matrix, dtype: DType) -> Buffer {
    let values: Vec<f32> = matrix.iter().flatten().map(|&value| value as f32).collect();
    cpu.upload(&values, Shape::new(matrix.len(), matrix[0].len()), dtype).unwrap()
}

fn upload(cpu: &Cpu, matrix: &Matrix) -> Buffer {
    upload_as(cpu, matrix, DType::F32)
}

#[track_caller]
fn assert_matches(cpu: &Cpu, got: &Buffer, expected: &Matrix, tolerance: f64) {
    assert_eq!(got.shape, Shape::new(expected.len(), expected[0].len()));
    for (index, (&got, expected)) in
        cpu.download(got).unwrap().iter().zip(expected.iter().flatten()).enumerate()
    {
        let near = (f64::from(got) - expected).abs() <= tolerance * expected.abs().max(1.0);
        assert!(near, "{:?}: element {index} is {got}, not {expected}", cpu.isa);
    }
}

/// Checks `gradient` as that of Σ d_output · function(input), along a few random directions.
#[track_caller]
fn assert_gradient(
    cpu: &Cpu,
    gradient: &Buffer,
    input: &Matrix,
    d_output: &Matrix,
    function: impl Fn(&Matrix) -> Matrix,
) {
    const STEP: f64 = 1e-5;
    let gradient = cpu.download(gradient).unwrap();
    let size = gradient.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    for seed in 100..103 {
        let direction = random(input.len(), input[0].len(), seed);
        let loss = |step: f64| {
            let output = function(&plain::add(input, &scaled(direction.clone(), step)));
            output.iter().zip(d_output).map(|(a, b)| plain::dot(a, b)).sum::<f64>()
        };
        let expected = (loss(STEP) - loss(-STEP)) / (2.0 * STEP);
        let got: f64 = gradient.iter().zip(direction.iter().flatten()).map(|(&a, b)| f64::from(a) * b).sum();
        assert!(
            (got - expected).abs() <= 1e-5 * size + 1e-7,
            "{:?}: the slope is {got}, not {expected}",
            cpu.isa
        );
    }
}
