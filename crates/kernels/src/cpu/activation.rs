//! Activations, gated or not. SiLU is x·σ(x), and GELU is x·Φ(x), or x·σ(a cubic) in its tanh form.

use pulp::Simd;
use rayon::prelude::*;

use super::Cpu;
use super::buffer::Buffer;
use super::simd::{Vector, each_vector, vectorized};
use crate::{Activation, Nonlinearity, Result, profile};

pub(super) fn forward(cpu: &Cpu, activation: Activation, input: &Buffer) -> Result<Buffer> {
    let _timer = profile::kernel("activation");
    let mut output = Buffer::new(&cpu.arena, activation.output_shape(input.shape))?;
    output.par_rows().for_each(|(row, output)| forward_row(cpu.isa, activation, input.row(row), output));
    Ok(output)
}

pub(super) fn backward(cpu: &Cpu, activation: Activation, d_output: &mut Buffer, input: &mut Buffer) {
    let _timer = profile::kernel("activation, backward");
    assert_eq!(d_output.shape, activation.output_shape(input.shape));
    let rows = input.par_rows().zip(d_output.par_rows());
    rows.for_each(|((_, input), (_, d_output))| backward_row(cpu.isa, activation, d_output, input));
}

#[inline(always)]
fn value_and_slope<S: Simd>(function: Nonlinearity, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    let (inner, inner_slope) = match function {
        Nonlinearity::Silu => (x, x.all(1.0)),
        Nonlinearity::Sigmoid => return (x.sigmoid(), x.sigmoid() * (x.all(1.0) - x.sigmoid())),
        Nonlinearity::Gelu => return exact_gelu(x),
        Nonlinearity::GeluTanh => {
            let linear = Nonlinearity::GELU_LINEAR;
            let cubic = Nonlinearity::GELU_CUBIC;
            (x * (x * x * cubic + linear), x * x * (3.0 * cubic) + linear)
        }
    };
    let gate = inner.sigmoid();
    let value = x * gate;
    (value, (value * inner_slope).mul_add(x.all(1.0) - gate, gate))
}

/// With the normal distribution's tail by formula 26.2.17 of Abramowitz and Stegun, which is within 7.5e-8.
#[inline(always)]
fn exact_gelu<S: Simd>(x: Vector<S>) -> (Vector<S>, Vector<S>) {
    let density = (x * x * -0.5).exp() * 0.398_942_3;
    let t = x.all(1.0) / (x.max(x * -1.0) * 0.231_641_9 + 1.0);
    let mut series = x.all(0.0);
    for coefficient in [1.330_274_5, -1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_54] {
        series = (series + coefficient) * t;
    }
    let tail = density * series;
    let below = x.by_sign(tail, x.all(1.0) - tail);
    (x * below, x.mul_add(density, below))
}

vectorized! {
    fn forward_row<S>(simd, activation: Activation, input: &[f32], output: &mut [f32]) {
        let (gate, up) = input.split_at(output.len());
        each_vector!(simd, output.len(), |at| {
            let (value, _) = value_and_slope(activation.function, at.load(gate));
            at.store(output, if activation.gated { value * at.load(up) } else { value });
        });
    }
}

vectorized! {
    fn backward_row<S>(simd, activation: Activation, d_output: &mut [f32], input: &mut [f32]) {
        let (gate, up) = input.split_at_mut(d_output.len());
        each_vector!(simd, d_output.len(), |at| {
            let (value, slope) = value_and_slope(activation.function, at.load(gate));
            let mut d_value = at.load(d_output);
            let mut output = value;
            if activation.gated {
                let factor = at.load(up);
                at.store(up, d_value * value);
                d_value = d_value * factor;
                output = value * factor;
            }
            at.store(d_output, output);
            at.store(gate, d_value * slope);
        });
    }
}

pub(super) fn soft_cap(cpu: &Cpu, limit: f32, logits: &mut Buffer) {
    let _timer = profile::kernel("soft cap");
    logits.par_pieces().for_each(|piece| cap_piece(cpu.isa, limit, piece));
}

pub(super) fn soft_cap_backward(limit: f32, capped: &Buffer, gradient: &mut Buffer) {
    let _timer = profile::kernel("soft cap");
    assert_eq!(capped.shape, gradient.shape);
    gradient.par_rows().for_each(|(row, gradient)| {
        for (derivative, capped) in gradient.iter_mut().zip(capped.row(row)) {
            *derivative *= 1.0 - capped * capped / (limit * limit);
        }
    });
}

vectorized! {
    /// tanh x = 2·σ(2x) − 1.
    fn cap_piece<S>(simd, limit: f32, logits: &mut [f32]) {
        each_vector!(simd, logits.len(), |at| {
            at.store(logits, ((at.load(logits) * (2.0 / limit)).sigmoid() - 0.5) * (2.0 * limit));
        });
    }
}
