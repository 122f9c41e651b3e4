//! The gradient's norm and AdamW, each in one pass over memory.

use rayon::prelude::*;

use super::Cpu;
use super::buffer::{Buffer, TASK_ELEMENTS};
use super::simd::{Vector, dot, each_vector, vectorized};
use super::softmax::TERMS_IN_A_SUM;
use crate::operands::AdamWFactors;
use crate::{AdamW, profile};

pub(super) fn sum_of_squares(cpu: &Cpu, buffers: &[&Buffer]) -> f64 {
    let _timer = profile::kernel("gradient norm");
    let pieces: Vec<&[f32]> =
        buffers.iter().flat_map(|buffer| buffer.values().chunks(TASK_ELEMENTS)).collect();
    let sums: Vec<f64> = pieces.par_iter().with_min_len(4).map(|piece| squares(cpu.isa, piece)).collect();
    sums.iter().sum()
}

vectorized! {
    fn squares<S>(simd, values: &[f32]) -> f64 {
        let mut sum = 0.0;
        for part in values.chunks(TERMS_IN_A_SUM) {
            sum += f64::from(dot(simd, part, part));
        }
        sum
    }
}

pub(super) fn adamw(
    cpu: &Cpu,
    update: AdamW,
    gradient: &Buffer,
    [first, second]: &mut [Buffer; 2],
    weight: &mut Buffer,
) {
    let _timer = profile::kernel("AdamW");
    assert!([gradient.shape, first.shape, second.shape] == [weight.shape; 3]);
    let moments = first.par_pieces().zip(second.par_pieces());
    let pieces = gradient.values().par_chunks(TASK_ELEMENTS).zip(moments).zip(weight.par_pieces());
    pieces.for_each(|((gradient, (first, second)), weight)| {
        update_piece(cpu.isa, update, gradient, first, second, weight)
    });
}

vectorized! {
    fn update_piece<S>(simd, update: AdamW, gradient: &[f32], first: &mut [f32], second: &mut [f32], weight: &mut [f32]) {
        let [beta1, beta2] = update.betas;
        let AdamWFactors { decay, rate, unbias } = update.factors();
        let epsilon = Vector::splat(simd, update.epsilon as f32);
        each_vector!(simd, weight.len(), |at| {
            let g = at.load(gradient) * update.gradient_scale as f32;
            let m = at.load(first) * beta1 as f32 + g * (1.0 - beta1) as f32;
            let v = at.load(second) * beta2 as f32 + g * g * (1.0 - beta2) as f32;
            at.store(first, m);
            at.store(second, v);
            at.store(weight, at.load(weight) * decay - m * rate / (v.sqrt() * unbias + epsilon));
        });
    }
}
