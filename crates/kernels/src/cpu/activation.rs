//! SiLU and GELU, gated or not. Both are x·σ(g(x)), with g(x) = x for SiLU and a cubic for GELU.

use pulp::Simd;
use rayon::prelude::*;

use super::simd::{Vector, each_vector, vectorized};
use super::{Buffer, Cpu};
use crate::{Activation, Nonlinearity, Result, Shape, profile};

pub(super) fn forward(cpu: &Cpu, activation: Activation, input: &Buffer) -> Result<Buffer> {
    let _timer = profile::kernel("activation");
    let columns = input.shape.columns / if activation.gated { 2 } else { 1 };
    let mut output = Buffer::new(&cpu.arena, Shape::new(input.shape.rows, columns))?;
    output.par_rows().for_each(|(row, output)| forward_row(cpu.isa, activation, input.row(row), output));
    Ok(output)
}

pub(super) fn backward(cpu: &Cpu, activation: Activation, d_output: &Buffer, input: &mut Buffer) {
    let _timer = profile::kernel("activation, backward");
    input.par_rows().for_each(|(row, input)| backward_row(cpu.isa, activation, d_output.row(row), input));
}

#[inline(always)]
fn value_and_slope<S: Simd>(function: Nonlinearity, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    let (inner, inner_slope) = match function {
        Nonlinearity::Silu => (x, x.all(1.0)),
        Nonlinearity::GeluTanh => {
            let (linear, cubic) = (Nonlinearity::GELU_LINEAR, Nonlinearity::GELU_CUBIC);
            (x * (x * x * cubic + linear), x * x * (3.0 * cubic) + linear)
        }
    };
    let gate = inner.sigmoid();
    let value = x * gate;
    (value, (value * inner_slope).mul_add(x.all(1.0) - gate, gate))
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
    fn backward_row<S>(simd, activation: Activation, d_output: &[f32], input: &mut [f32]) {
        let (gate, up) = input.split_at_mut(d_output.len());
        each_vector!(simd, d_output.len(), |at| {
            let (value, slope) = value_and_slope(activation.function, at.load(gate));
            let mut d_value = at.load(d_output);
            if activation.gated {
                let d_up = d_value * value;
                d_value = d_value * at.load(up);
                at.store(up, d_up);
            }
            at.store(gate, d_value * slope);
        });
    }
}
