//! The gated delta rule over a chunk of one head's tokens, as matrix products (Yang et al., 2024).
//!
//! With Γ[t, s] as the decay from token s to token t, the state after t is `from_start[t]·S + Σ Γ[t, s]·k_s ⊗ u_s`,
//! where u = β·error is a token's correction. So reading it is a product with S plus an attention within the chunk, and
//! only the errors depend on one another. The way back is the same with Γ transposed.

use crate::cpu::Cpu;
use crate::cpu::buffer::Buffer;
use crate::cpu::matmul::{multiply_alone, product_alone};
use crate::cpu::simd::{Vector, each_vector, vectorized};
use crate::cpu::view::{Target, View, Write};
use crate::{Result, Shape};

pub(super) struct Chunk<'a> {
    cpu: &'a Cpu,
    /// Copies, since rows that lie a power of two apart evict each other from the cache.
    queries: Buffer,
    keys: Buffer,
    betas: Vec<f32>,
    /// Γ, which is zero above its diagonal.
    decays: Buffer,
    /// From the state before the chunk to each token.
    from_start: Vec<f32>,
}

/// Whether a token reads the state before or after its own correction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Before,
    After,
}

impl<'a> Chunk<'a> {
    pub fn new(cpu: &'a Cpu, [queries, keys]: [View; 2], betas: Vec<f32>, alphas: &[f32]) -> Result<Self> {
        let length = alphas.len();
        // Running products, since a quotient of two would fail where α underflows.
        let mut row = vec![0.0; length];
        let mut decays = Buffer::new(&cpu.arena, Shape::new(length, length))?;
        let mut from_start = Vec::with_capacity(length);
        for (token, &alpha) in alphas.iter().enumerate() {
            for decay in &mut row[..token] {
                *decay = flushed(*decay * alpha);
            }
            row[token] = 1.0;
            decays.row_mut(token).copy_from_slice(&row);
            from_start.push(flushed(row[0] * alphas[0]));
        }
        let queries = scaled(cpu, queries, |_| 1.0)?;
        let keys = scaled(cpu, keys, |_| 1.0)?;
        Ok(Self { cpu, queries, keys, betas, decays, from_start })
    }

    /// Returns the errors and the outputs.
    pub fn forward(&self, values: View, state: &mut [f32]) -> Result<[Buffer; 2]> {
        let before = View::of(state, self.state_shape(values));
        let mut errors = scaled(self.cpu, values, |_| 1.0)?;
        let decayed_keys = scaled(self.cpu, self.keys.view(), |token| -self.from_start[token])?;
        self.add_product(decayed_keys.view(), before, &mut errors)?;
        let overlaps = self.scores(self.keys.view(), self.keys.view(), Reading::Before)?;
        for token in 1..self.len() {
            let (earlier, own) = errors.values_mut().split_at_mut(token * values.layout.columns);
            let weights = Vec::from_iter((0..token).map(|s| -overlaps.row(token)[s] * self.betas[s]));
            add_weighted_rows(self.cpu.isa, &weights, earlier, &mut own[..values.layout.columns]);
        }

        let corrections = self.corrections(errors.view())?;
        let outputs =
            self.read(self.queries.view(), before, [self.keys.view(), corrections.view()], Reading::After)?;
        self.advance(&corrections, state)?;
        Ok([errors, outputs])
    }

    /// Takes the state's gradient from the chunk's end to its start. Returns the gradient of the corrections, and that
    /// of the keys through what they write.
    pub fn backward(&self, errors: View, d_output: View, d_state: &mut [f32]) -> Result<[Buffer; 2]> {
        let shape = self.state_shape(errors);
        let after = View::of(d_state, shape);
        let to_end = self.to_end();
        let decayed_keys = scaled(self.cpu, self.keys.view(), |token| to_end[token])?;
        let mut d_corrections = product_alone(self.cpu, decayed_keys.view(), after)?;
        let attention = self.scores(self.queries.view(), self.keys.view(), Reading::After)?;
        self.add_product(attention.view().transposed(), d_output, &mut d_corrections)?;
        let overlaps = self.scores(self.keys.view(), self.keys.view(), Reading::Before)?;
        for token in (0..self.len() - 1).rev() {
            let (own, later) =
                d_corrections.values_mut()[token * shape.columns..].split_at_mut(shape.columns);
            let weights = (token + 1..self.len()).map(|t| -overlaps.row(t)[token] * self.betas[t]);
            add_weighted_rows(self.cpu.isa, &Vec::from_iter(weights), later, own);
        }

        let corrections = self.corrections(errors)?;
        let d_held = self.held_gradient(d_corrections.view())?;
        let decayed = scaled(self.cpu, corrections.view(), |token| to_end[token])?;
        let mut d_keys = product_alone(self.cpu, decayed.view(), after.transposed())?;
        let readers = [
            (self.queries.view(), d_output, Reading::After),
            (self.keys.view(), d_held.view(), Reading::Before),
        ];
        self.decay(d_state);
        for (reader, d_read, reading) in readers {
            let d_scores = self.scores(d_read, corrections.view(), reading)?;
            self.add_product(d_scores.view().transposed(), reader, &mut d_keys)?;
            let decayed = scaled(self.cpu, d_read, |token| self.from_start[token])?;
            let factors = [reader.transposed(), decayed.view()];
            multiply_alone(self.cpu, factors, Target::new(d_state, shape), Write::Add)?;
        }
        Ok([d_corrections, d_keys])
    }

    /// Builds the state again. Returns the gradient of the keys through what they read, and that of the queries.
    pub fn replay(
        &self,
        [errors, d_output, d_corrections]: [View; 3],
        state: &mut [f32],
    ) -> Result<[Buffer; 2]> {
        let before = View::of(state, self.state_shape(errors)).transposed();
        let corrections = self.corrections(errors)?;
        let written = [corrections.view(), self.keys.view()];
        let d_keys =
            self.read(self.held_gradient(d_corrections)?.view(), before, written, Reading::Before)?;
        let d_queries = self.read(d_output, before, written, Reading::After)?;
        self.advance(&corrections, state)?;
        Ok([d_keys, d_queries])
    }

    fn len(&self) -> usize {
        self.betas.len()
    }

    fn state_shape(&self, values: View) -> Shape {
        Shape::new(self.keys.view().layout.columns, values.layout.columns)
    }

    fn to_end(&self) -> &[f32] {
        self.decays.row(self.len() - 1)
    }

    fn corrections(&self, errors: View) -> Result<Buffer> {
        scaled(self.cpu, errors, |token| self.betas[token])
    }

    /// The gradient of what the decayed state holds for a token's key.
    fn held_gradient(&self, d_corrections: View) -> Result<Buffer> {
        scaled(self.cpu, d_corrections, |token| -self.betas[token])
    }

    /// Each reader's product with each writer that it sees, decayed.
    fn scores(&self, readers: View, writers: View, reading: Reading) -> Result<Buffer> {
        let mut scores = product_alone(self.cpu, readers, writers.transposed())?;
        for (score, decay) in scores.values_mut().iter_mut().zip(self.decays.values()) {
            *score *= decay;
        }
        if reading == Reading::Before {
            for token in 0..self.len() {
                scores.row_mut(token)[token] = 0.0;
            }
        }
        Ok(scores)
    }

    /// What each reader finds in a matrix that starts as `before`, and to which each token adds `writer ⊗ written`.
    fn read(
        &self,
        readers: View,
        before: View,
        [writers, written]: [View; 2],
        reading: Reading,
    ) -> Result<Buffer> {
        let decayed = scaled(self.cpu, readers, |token| self.from_start[token])?;
        let mut found = product_alone(self.cpu, decayed.view(), before)?;
        self.add_product(self.scores(readers, writers, reading)?.view(), written, &mut found)?;
        Ok(found)
    }

    /// Takes the state to the chunk's end.
    fn advance(&self, corrections: &Buffer, state: &mut [f32]) -> Result<()> {
        self.decay(state);
        let decayed = scaled(self.cpu, corrections.view(), |token| self.to_end()[token])?;
        let state = Target::new(state, self.state_shape(decayed.view()));
        multiply_alone(self.cpu, [self.keys.view().transposed(), decayed.view()], state, Write::Add)
    }

    /// Over the whole chunk.
    fn decay(&self, state: &mut [f32]) {
        scale(self.cpu.isa, self.from_start[self.len() - 1], state);
    }

    fn add_product(&self, left: View, right: View, sum: &mut Buffer) -> Result<()> {
        multiply_alone(self.cpu, [left, right], sum.target(), Write::Add)
    }
}

/// Products with a tiny decay could be subnormal, which processors are slow at, and they vanish in any sum.
fn flushed(decay: f32) -> f32 {
    if decay < 1e-15 { 0.0 } else { decay }
}

/// A copy of a matrix of contiguous rows, with each times its factor.
fn scaled(cpu: &Cpu, matrix: View, factor: impl Fn(usize) -> f32) -> Result<Buffer> {
    let mut copy = Buffer::new(&cpu.arena, Shape::new(matrix.layout.rows, matrix.layout.columns))?;
    for row in 0..matrix.layout.rows {
        matrix.elements.widen_into(matrix.layout.index(row, 0), copy.row_mut(row));
        scale(cpu.isa, factor(row), copy.row_mut(row));
    }
    Ok(copy)
}

vectorized! {
    fn scale<S>(simd, factor: f32, values: &mut [f32]) {
        each_vector!(simd, values.len(), |at| at.store(values, at.load(values) * factor));
    }
}

vectorized! {
    /// Adds to `sum` as many of the rows as there are weights, each times its own.
    fn add_weighted_rows<S>(simd, weights: &[f32], rows: &[f32], sum: &mut [f32]) {
        for (&weight, row) in weights.iter().zip(rows.chunks_exact(sum.len())) {
            let weight = Vector::splat(simd, weight);
            each_vector!(simd, sum.len(), |at| at.store(sum, at.load(row).mul_add(weight, at.load(sum))));
        }
    }
}

vectorized! {
    /// One token, for which products would only copy the state about. `error` comes in as its value.
    pub(super) fn step<S>(simd, addresses: [&[f32]; 2], gates: [f32; 2], state: &mut [f32], error: &mut [f32], output: &mut [f32]) {
        let [query, key] = addresses;
        let [beta, alpha] = gates;
        for (&key, row) in key.iter().zip(state.chunks_exact(error.len())) {
            let weight = Vector::splat(simd, -alpha * key);
            each_vector!(simd, error.len(), |at| at.store(error, at.load(row).mul_add(weight, at.load(error))));
        }
        output.fill(0.0);
        for ((&query, &key), row) in query.iter().zip(key).zip(state.chunks_exact_mut(error.len())) {
            let [query, weight] = [Vector::splat(simd, query), Vector::splat(simd, beta * key)];
            each_vector!(simd, error.len(), |at| {
                let held = at.load(error).mul_add(weight, at.load(row) * alpha);
                at.store(row, held);
                at.store(output, held.mul_add(query, at.load(output)));
            });
        }
    }
}
