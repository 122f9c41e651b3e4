//! The gated delta rule, token by token. A task takes one segment and one strip of a head's columns, which stays in L1.

use rayon::prelude::*;

use super::Cpu;
use super::buffer::Buffer;
use super::simd::{dot, vectorized};
use super::view::Target;
use crate::delta_rule::Sweep;
use crate::segments::Segment;
use crate::{DeltaGradients, DeltaHeads, DeltaInput, DeltaOutput, Result, Segments, Shape, profile};

const STRIP: usize = 64;

/// One row of a strip, with zeros past the matrix's last column.
type Line = [f32; STRIP];

pub(super) fn gates(cpu: &Cpu, heads: DeltaHeads, input: &Buffer, parameters: &Buffer) -> Result<Buffer> {
    let heads = heads.value;
    assert_eq!(parameters.shape, Shape::new(1, 2 * heads));
    let (log_rates, biases) = parameters.values().split_at(heads);
    let mut gates = Buffer::new(&cpu.arena, input.shape)?;
    gates.par_rows().for_each(|(row, gates)| {
        let input = input.row(row);
        for head in 0..heads {
            let step = input[heads + head] + biases[head];
            let softplus = step.max(0.0) + (-step.abs()).exp().ln_1p();
            gates[head] = 1.0 / (1.0 + (-input[head]).exp());
            gates[heads + head] = (-log_rates[head].exp() * softplus).exp();
        }
    });
    Ok(gates)
}

pub(super) fn forward(
    cpu: &Cpu,
    input: &DeltaInput<Buffer>,
    segments: &Segments,
    states: &mut Buffer,
) -> Result<DeltaOutput<Buffer>> {
    let _timer = profile::kernel("delta rule");
    // The first sweep reads none of the backward pass's operands.
    let operands =
        Operands { input, errors: input.values, d_output: input.values, d_corrections: input.values };
    let [errors, output] = sweep(cpu, Sweep::Outputs, operands, segments, states)?;
    Ok(DeltaOutput { output, errors })
}

pub(super) fn backward(
    cpu: &Cpu,
    input: &DeltaInput<Buffer>,
    segments: &Segments,
    [errors, d_output]: [&Buffer; 2],
) -> Result<DeltaGradients<Buffer>> {
    let _timer = profile::kernel("delta rule, backward");
    let heads = input.heads;
    let states = &mut Buffer::new(&cpu.arena, Shape::new(segments.states(), heads.state_width()))?;
    let operands = Operands { input, errors, d_output, d_corrections: d_output };
    let [mut d_values, _] = sweep(cpu, Sweep::Corrections, operands, segments, states)?;
    let operands = Operands { d_corrections: &d_values, ..operands };
    let [d_written, _] = sweep(cpu, Sweep::WrittenKeys, operands, segments, states)?;
    let [d_read, d_queries] = sweep(cpu, Sweep::ReadKeys, operands, segments, states)?;

    let mut d_queries_and_keys = Buffer::zeros(&cpu.arena, input.queries_and_keys.shape)?;
    let mut d_gates = Buffer::new(&cpu.arena, input.gates.shape)?;
    let rows = d_queries_and_keys.par_rows().zip(d_values.par_rows()).zip(d_gates.par_rows());
    rows.for_each(|(((row, d_queries_and_keys), (_, d_values)), (_, d_gates))| {
        let given = [input.queries_and_keys, input.values, input.gates, errors].map(|all| all.row(row));
        let swept = [&d_queries, &d_written, &d_read].map(|all| all.row(row));
        finish_row(cpu.isa, heads, given, swept, [d_queries_and_keys, d_values, d_gates]);
    });
    Ok(DeltaGradients { queries_and_keys: d_queries_and_keys, values: d_values, gates: d_gates })
}

vectorized! {
    /// The values' gradient comes in as that of the corrections.
    fn finish_row<S>(simd, heads: DeltaHeads, given: [&[f32]; 4], swept: [&[f32]; 3], gradients: [&mut [f32]; 3]) {
        let [queries, values, gates, errors] = given;
        let [d_queries, d_written, d_read] = swept;
        let [d_queries_and_keys, d_values, d_gates] = gradients;
        let DeltaHeads { key_size, value_size, .. } = heads;
        for (head, d_value) in d_values.chunks_mut(value_size).enumerate() {
            let shared = head / (heads.value / heads.key) * key_size;
            let own = head * key_size;
            d_gates[head] = dot(simd, d_value, &errors[head * value_size..]);
            for number in d_value.iter_mut() {
                *number *= gates[head];
            }
            let along_query = dot(simd, &d_queries[own..][..key_size], &queries[shared..]);
            d_gates[heads.value + head] = along_query - dot(simd, d_value, &values[head * value_size..]);
            for at in 0..key_size {
                d_queries_and_keys[shared + at] += d_queries[own + at];
                d_queries_and_keys[heads.key_width() + shared + at] += d_written[own + at] + d_read[own + at];
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Operands<'a> {
    input: &'a DeltaInput<'a, Buffer>,
    errors: &'a Buffer,
    d_output: &'a Buffer,
    d_corrections: &'a Buffer,
}

/// What one head has of one token.
struct Token<'a> {
    query: &'a [f32],
    key: &'a [f32],
    value: &'a [f32],
    error: &'a [f32],
    d_output: &'a [f32],
    d_correction: &'a [f32],
    beta: f32,
    decay: f32,
}

impl<'a> Operands<'a> {
    fn token(self, row: usize, head: usize) -> Token<'a> {
        let DeltaInput { heads, queries_and_keys, values, gates } = *self.input;
        let shared = &queries_and_keys.row(row)[head / (heads.value / heads.key) * heads.key_size..];
        let own = |all: &'a Buffer| &all.row(row)[head * heads.value_size..][..heads.value_size];
        Token {
            query: &shared[..heads.key_size],
            key: &shared[heads.key_width()..][..heads.key_size],
            value: own(values),
            error: own(self.errors),
            d_output: own(self.d_output),
            d_correction: own(self.d_corrections),
            beta: gates.row(row)[head],
            decay: gates.row(row)[heads.value + head],
        }
    }
}

/// The second result is empty where the sweep has one.
fn sweep(
    cpu: &Cpu,
    kind: Sweep,
    operands: Operands,
    segments: &Segments,
    states: &mut Buffer,
) -> Result<[Buffer; 2]> {
    let heads = operands.input.heads;
    operands.input.assert_shapes(segments.rows(), |buffer| buffer.shape);
    let matrix = kind.shape(heads);
    let result = |rows| Buffer::new(&cpu.arena, Shape::new(rows, heads.value * matrix.columns));
    let count = 1 + usize::from(kind.has_two_results());
    let mut results = [result(segments.rows())?, result((count - 1) * segments.rows())?];
    let targets = results.each_mut().map(Buffer::target);
    let states = states.target();
    let strips = matrix.columns.div_ceil(STRIP);

    let run = |lines: &mut Vec<Line>, segment: &Segment, head: usize, first: usize| {
        let width = STRIP.min(matrix.columns - first);
        // A state lies strip by strip.
        let start = head * matrix.elements() + first * matrix.rows;
        // SAFETY: only this task has these columns of the segment's target, and by the promise of `Segments` no other
        // segment of the level has that state at all. Its sources are only read, and no part outlives its statement.
        let state = |row: u32| unsafe {
            states.shared_part(row as usize..row as usize + 1, start..start + width * matrix.rows)
        };
        lines.clear();
        lines.resize(matrix.rows, [0.0; STRIP]);
        for &source in &segment.sources {
            add_state(cpu.isa, state(source).row(0), width, lines);
        }
        let columns = head * matrix.columns + first..head * matrix.columns + first + width;
        // SAFETY: a row is in one segment, and each task of a segment has its own columns.
        let own = |target| unsafe { Target::shared_part(target, segment.rows.clone(), columns.clone()) };
        let mut own = Vec::from_iter(targets[..count].iter().map(own));
        for step in 0..segment.rows.len() {
            let row = if kind.is_backward() { segment.rows.len() - 1 - step } else { step };
            let token = operands.token(segment.rows.start + row, head);
            for (target, line) in own.iter_mut().zip(advance(cpu.isa, kind, &token, first, lines)) {
                target.row_mut(row).copy_from_slice(&line[..width]);
            }
        }
        if let Some(target) = segment.target {
            for (to, line) in state(target).row_mut(0).chunks_mut(width).zip(&*lines) {
                to.copy_from_slice(&line[..width]);
            }
        }
    };
    for level in if kind.is_backward() { &segments.backward } else { &segments.forward } {
        (0..level.len() * heads.value * strips).into_par_iter().for_each_init(Vec::new, |lines, task| {
            run(
                lines,
                &level[task / strips / heads.value],
                task / strips % heads.value,
                task % strips * STRIP,
            );
        });
    }
    Ok(results)
}

vectorized! {
    fn add_state<S>(_simd, state: &[f32], width: usize, lines: &mut [Line]) {
        for (line, row) in lines.iter_mut().zip(state.chunks(width)) {
            for (sum, term) in line.iter_mut().zip(row) {
                *sum += term;
            }
        }
    }
}

vectorized! {
    /// Takes the strip that starts at the column `first` over one token, and returns the sweep's results there.
    fn advance<S>(_simd, kind: Sweep, token: &Token, first: usize, lines: &mut [Line]) -> [Line; 2] {
        let Token { query, key, value, error, d_output, d_correction, beta, decay } = *token;
        match kind {
            Sweep::Outputs => {
                let mut error = strip_of(value, first, 1.0);
                for (error, held) in error.iter_mut().zip(read(lines, key)) {
                    *error -= decay * held;
                }
                update(lines, decay, key, strip_of(&error, 0, beta));
                [error, read(lines, query)]
            }
            Sweep::ReadKeys => {
                let d_key = strip_of(&read(lines, d_correction), 0, -decay * beta);
                update(lines, decay, error, strip_of(key, first, beta));
                [d_key, read(lines, d_output)]
            }
            Sweep::Corrections => {
                update(lines, 1.0, query, strip_of(d_output, first, 1.0));
                let d_correction = read(lines, key);
                update(lines, decay, key, strip_of(&d_correction, 0, -decay * beta));
                [d_correction; 2]
            }
            Sweep::WrittenKeys => {
                update(lines, 1.0, d_output, strip_of(query, first, 1.0));
                let d_key = strip_of(&read(lines, error), 0, beta);
                update(lines, decay, d_correction, strip_of(key, first, -decay * beta));
                [d_key; 2]
            }
        }
    }
}

/// `factor` times the values from `first` on.
#[inline(always)]
fn strip_of(values: &[f32], first: usize, factor: f32) -> Line {
    let mut line = [0.0; STRIP];
    for (to, from) in line.iter_mut().zip(&values[first..]) {
        *to = factor * from;
    }
    line
}

/// The sum of the lines, each times its weight.
#[inline(always)]
fn read(lines: &[Line], weights: &[f32]) -> Line {
    let mut sums = [0.0; STRIP];
    for (line, weight) in lines.iter().zip(weights) {
        for column in 0..STRIP {
            sums[column] += weight * line[column];
        }
    }
    sums
}

/// `lines ← decay · lines + weights ⊗ added`.
#[inline(always)]
fn update(lines: &mut [Line], decay: f32, weights: &[f32], added: Line) {
    for (line, weight) in lines.iter_mut().zip(weights) {
        for column in 0..STRIP {
            line[column] = decay * line[column] + weight * added[column];
        }
    }
}
