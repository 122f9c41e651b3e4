//! The gated delta rule. A task takes one head through one segment, a chunk of tokens at a time.

mod chunk;

use std::ops::Range;

use rayon::prelude::*;

use self::chunk::Chunk;
use super::Cpu;
use super::buffer::Buffer;
use super::matmul::parts;
use super::rows::add_row;
use super::simd::{dot, vectorized};
use super::view::{Target, View};
use crate::segments::Segment;
use crate::{DeltaGradients, DeltaHeads, DeltaInput, DeltaOutput, Result, Segments, Shape, profile};

/// The least that is whole tiles of rows and whole vectors of columns.
const CHUNK_TOKENS: usize = 48;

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
    let width = input.heads.value_size;
    let sweep = Sweep { cpu, input, segments, direction: Direction::Forward, widths: [width; 2] };
    let [errors, output] = sweep.run(states, |tokens, state| match tokens.rows.len() {
        1 => tokens.step(cpu, state),
        _ => tokens.chunk(cpu)?.forward(tokens.own(input.values), state),
    })?;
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
    let widths = [heads.value_size, heads.key_size];
    let back = Sweep { cpu, input, segments, direction: Direction::Backward, widths };
    let [mut d_values, d_written] = back.run(states, |tokens, d_state| {
        tokens.chunk(cpu)?.backward(tokens.own(errors), tokens.own(d_output), d_state)
    })?;
    let again = Sweep { direction: Direction::Forward, widths: [heads.key_size; 2], ..back };
    let [d_read, d_queries] = again.run(states, |tokens, state| {
        tokens.chunk(cpu)?.replay([errors, d_output, &d_values].map(|all| tokens.own(all)), state)
    })?;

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

/// One head's part of some consecutive rows.
struct Tokens<'a> {
    input: &'a DeltaInput<'a, Buffer>,
    head: usize,
    rows: Range<usize>,
}

impl<'a> Tokens<'a> {
    /// The head's columns of a buffer that is laid out as the values are.
    fn own<'b>(&self, all: &'b Buffer) -> View<'b> {
        let size = self.input.heads.value_size;
        all.view().part(self.rows.clone(), self.head * size..(self.head + 1) * size)
    }

    fn query_and_key_columns(&self) -> [Range<usize>; 2] {
        let heads = self.input.heads;
        let first = self.head / (heads.value / heads.key) * heads.key_size;
        [first, heads.key_width() + first].map(|first| first..first + heads.key_size)
    }

    /// Each token's β, and each one's α.
    fn gates(&self) -> [Vec<f32>; 2] {
        let gate = |column: usize| self.rows.clone().map(|row| self.input.gates.row(row)[column]).collect();
        [self.head, self.input.heads.value + self.head].map(gate)
    }

    fn chunk(&self, cpu: &'a Cpu) -> Result<Chunk<'a>> {
        let part = |columns| self.input.queries_and_keys.view().part(self.rows.clone(), columns);
        let [betas, alphas] = self.gates();
        Chunk::new(cpu, self.query_and_key_columns().map(part), betas, &alphas)
    }

    /// The error and the output of a single token, as in decoding.
    fn step(&self, cpu: &Cpu, state: &mut [f32]) -> Result<[Buffer; 2]> {
        let row = self.rows.start;
        let size = self.input.heads.value_size;
        let mut error = Buffer::new(&cpu.arena, Shape::new(1, size))?;
        let mut output = Buffer::new(&cpu.arena, error.shape)?;
        error.values_mut().copy_from_slice(&self.input.values.row(row)[self.head * size..][..size]);
        let addresses =
            self.query_and_key_columns().map(|columns| &self.input.queries_and_keys.row(row)[columns]);
        let gates = self.gates().map(|gate| gate[0]);
        chunk::step(cpu.isa, addresses, gates, state, error.values_mut(), output.values_mut());
        Ok([error, output])
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Forward,
    Backward,
}

/// A pass over all tokens, which gives two results for each head of each.
#[derive(Clone, Copy)]
struct Sweep<'a> {
    cpu: &'a Cpu,
    input: &'a DeltaInput<'a, Buffer>,
    segments: &'a Segments,
    direction: Direction,
    widths: [usize; 2],
}

impl Sweep<'_> {
    /// `advance` takes a head's state over a chunk.
    fn run(
        self,
        states: &mut Buffer,
        advance: impl Fn(Tokens, &mut [f32]) -> Result<[Buffer; 2]> + Sync,
    ) -> Result<[Buffer; 2]> {
        let Self { cpu, input, segments, direction, widths } = self;
        input.assert_shapes(segments.rows(), |buffer| buffer.shape);
        let heads = input.heads.value;
        let result = |width: usize| Buffer::new(&cpu.arena, Shape::new(segments.rows(), heads * width));
        let mut results = [result(widths[0])?, result(widths[1])?];
        let targets = results.each_mut().map(Buffer::target);
        let states = states.target();

        let through = |segment: &Segment, head: usize, state: &mut [f32]| {
            let first = segment.rows.start;
            let mut chunks = Vec::from_iter(parts(segment.rows.len(), CHUNK_TOKENS));
            if direction == Direction::Backward {
                chunks.reverse();
            }
            for rows in chunks.into_iter().map(|rows| first + rows.start..first + rows.end) {
                let parts = advance(Tokens { input, head, rows: rows.clone() }, state)?;
                for ((part, target), width) in parts.iter().zip(&targets).zip(widths) {
                    // SAFETY: a row is in one segment, and each task of a segment has its own head.
                    let mut own =
                        unsafe { target.shared_part(rows.clone(), head * width..(head + 1) * width) };
                    for row in 0..rows.len() {
                        own.row_mut(row).copy_from_slice(part.row(row));
                    }
                }
            }
            Ok(())
        };
        for level in if direction == Direction::Backward { &segments.backward } else { &segments.forward } {
            (0..level.len() * heads).into_par_iter().try_for_each(|task| {
                let segment = &level[task / heads];
                let head = task % heads;
                // SAFETY: no other task of the level has this segment and head.
                unsafe { self.with_state(&states, segment, head, |state| through(segment, head, state)) }
            })?;
        }
        Ok(results)
    }

    /// Calls `work` with the state that a head starts the segment from. What it leaves is the segment's target.
    ///
    /// # Safety
    /// Only other heads and other segments of the same level may be at work meanwhile.
    unsafe fn with_state(
        self,
        states: &Target,
        segment: &Segment,
        head: usize,
        work: impl FnOnce(&mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let size = self.input.heads.key_size * self.input.heads.value_size;
        // SAFETY: by the promise of `Segments`, no other segment of the level has this one's target at all, or writes
        // to its sources. A source that is also the target is never taken twice.
        let stored = |row: u32| unsafe {
            states.shared_part(row as usize..row as usize + 1, head * size..(head + 1) * size)
        };
        if let Some(target) = segment.target.filter(|&target| segment.sources == [target]) {
            return work(stored(target).row_mut(0));
        }
        let mut state = self.cpu.arena.take(size)?;
        state.fill(0.0);
        for &source in &segment.sources {
            add_row(self.cpu.isa, stored(source).row(0), &mut state);
        }
        work(&mut state)?;
        if let Some(target) = segment.target {
            stored(target).row_mut(0).copy_from_slice(&state);
        }
        Ok(())
    }
}
