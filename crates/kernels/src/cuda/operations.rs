//! `Backend`, operation by operation.

use std::ops::Range;

use rayon::prelude::*;

use super::buffer::Buffer;
use super::cache::Contexts;
use super::quantised;
use super::rows::Rows;
use super::tree::Tree;
use super::{
    Cuda, activation, attention, cache, convolution, delta_rule, grouped, linear, norm, optimizer,
    relative_attention, rotary, rows, sample, softmax,
};
use crate::profile::MemoryUse;
use crate::{
    Activation, AdamW, Backend, DType, DeltaGradients, DeltaHeads, DeltaInput, DeltaOutput, Distances, Draw,
    Heads, Norm, Pick, PickScore, Reach, Result, Rotation, Sampled, Segments, Shape, Slowdown, Truncation,
};
use crate::{Source, Storage};

/// The values that a thread fetches at a time.
const PIECE: usize = 1 << 16;

impl Backend for Cuda {
    type Buffer = Buffer;
    type Rows = Rows;
    type Tree = Tree;
    type Contexts = Contexts;

    fn operand_type(&self) -> DType {
        Cuda::precision(self)
    }

    fn memory_use(&self) -> Option<MemoryUse> {
        Some(MemoryUse { most_in_buffers: self.arena().most_in_use(), held: self.arena().held() })
    }

    fn expect_memory(&self, bytes: usize) -> Result<()> {
        Ok(self.hold(bytes)?)
    }

    fn take_slowdowns(&self) -> Vec<Slowdown> {
        self.queue().take_slowdowns()
    }

    fn zeros(&self, shape: Shape) -> Result<Buffer> {
        Ok(Buffer::zeros(self, shape)?)
    }

    fn reserve(&self, shape: Shape) -> Result<Buffer> {
        Ok(Buffer::new(self, shape, self.precision())?)
    }

    fn upload(&self, values: &[f32], shape: Shape, dtype: DType) -> Result<Buffer> {
        Ok(Buffer::from_values(self, values, shape, dtype)?)
    }

    fn upload_frozen(&self, source: Source, shape: Shape, storage: Storage) -> Result<Buffer> {
        let mut values = vec![0.0; shape.elements()];
        values.par_chunks_mut(PIECE).enumerate().for_each(|(piece, values)| source(piece * PIECE, values));
        match storage {
            Storage::Exact(dtype) => self.upload(&values, shape, dtype),
            Storage::Nf4 => Ok(quantised::upload(self, &values, shape)?),
        }
    }

    fn download(&self, buffer: &Buffer) -> Result<Vec<f32>> {
        Ok(quantised::widened(self, buffer, DType::F32)?.as_ref().unwrap_or(buffer).values(self)?)
    }

    fn shape(&self, buffer: &Buffer) -> Shape {
        buffer.shape
    }

    fn dtype(&self, buffer: &Buffer) -> DType {
        buffer.dtype
    }

    fn rows(&self, rows: &[u32]) -> Result<Rows> {
        Ok(Rows::new(self, rows)?)
    }

    fn tree(&self, subtree_ends: &[u32], reach: Reach) -> Result<Tree> {
        Ok(Tree::new(self, subtree_ends, reach)?)
    }

    fn contexts(&self, slots: &[&[u32]]) -> Result<Contexts> {
        self.queue().begin_step();
        Ok(Contexts::new(self, slots)?)
    }

    fn gather(&self, source: &Buffer, rows: &Rows) -> Result<Buffer> {
        Ok(rows::gather(self, source, rows)?)
    }

    fn scatter_add(&self, source: &Buffer, rows: &Rows, target: &mut Buffer) -> Result<()> {
        Ok(rows::scatter_add(self, source, rows, target)?)
    }

    fn copy_rows(&self, source: &Buffer, [from, to]: [&Rows; 2], target: &mut Buffer) -> Result<()> {
        Ok(rows::copy(self, source, [from, to], target)?)
    }

    fn scale_rows(&self, factors: &[f32], target: &mut Buffer) -> Result<()> {
        Ok(rows::scale(self, factors, target)?)
    }

    fn row_dots(&self, a: &Buffer, b: &Buffer) -> Result<Vec<f32>> {
        Ok(rows::dots(self, a, b)?)
    }

    fn columns(&self, source: &Buffer, factor: f32, columns: Range<usize>) -> Result<Buffer> {
        Ok(source.columns(self, factor, columns, self.precision())?)
    }

    fn add(&self, source: &Buffer, factor: f32, first_column: usize, target: &mut Buffer) -> Result<()> {
        Ok(rows::add(self, source, factor, first_column, target)?)
    }

    fn add_row_sum(&self, source: &Buffer, target: &mut Buffer) -> Result<()> {
        Ok(rows::add_row_sum(self, source, target)?)
    }

    fn linear(
        &self,
        input: &Buffer,
        weight: &Buffer,
        bias: Option<&Buffer>,
        residual: Option<&Buffer>,
    ) -> Result<Buffer> {
        Ok(linear::forward(self, [input, weight], bias, residual)?)
    }

    fn logits(&self, input: &Buffer, weight: &Buffer) -> Result<Buffer> {
        Ok(linear::logits(self, input, weight)?)
    }

    fn linear_input_gradient(&self, d_output: &Buffer, weight: &Buffer) -> Result<Buffer> {
        Ok(linear::input_gradient(self, d_output, weight)?)
    }

    fn linear_weight_gradient(
        &self,
        d_output: &Buffer,
        input: &Buffer,
        d_weight: &mut Option<Buffer>,
    ) -> Result<()> {
        Ok(linear::weight_gradient(self, d_output, input, d_weight)?)
    }

    fn grouped_linear(&self, groups: &[usize], input: &Buffer, weight: &Buffer) -> Result<Buffer> {
        Ok(grouped::forward(self, groups, input, weight)?)
    }

    fn grouped_input_gradient(&self, groups: &[usize], d_output: &Buffer, weight: &Buffer) -> Result<Buffer> {
        Ok(grouped::input_gradient(self, groups, d_output, weight)?)
    }

    fn grouped_weight_gradient(
        &self,
        groups: &[usize],
        d_output: &Buffer,
        input: &Buffer,
        d_weight: &mut Buffer,
    ) -> Result<()> {
        Ok(grouped::weight_gradient(self, groups, [d_output, input], d_weight)?)
    }

    fn norm(
        &self,
        norm: Norm,
        input: &Buffer,
        weight: &Buffer,
        bias: Option<&Buffer>,
        residual: Option<&Buffer>,
    ) -> Result<Buffer> {
        Ok(norm::forward(self, norm, [input, weight], bias, residual)?)
    }

    fn norm_backward(
        &self,
        norm: Norm,
        d_output: &Buffer,
        input: &Buffer,
        weight: &Buffer,
        d_input: &mut Buffer,
        d_weight: Option<&mut Buffer>,
    ) -> Result<()> {
        Ok(norm::backward(self, norm, [d_output, input, weight], d_input, d_weight)?)
    }

    fn norm_heads(&self, norm: Norm, heads: Heads, qkv: &Buffer, weight: &Buffer) -> Result<Buffer> {
        Ok(norm::heads_forward(self, norm, heads, qkv, weight)?)
    }

    fn norm_heads_backward(
        &self,
        norm: Norm,
        heads: Heads,
        qkv: &Buffer,
        weight: &Buffer,
        gradient: &mut Buffer,
        d_weight: Option<&mut Buffer>,
    ) -> Result<()> {
        Ok(norm::heads_backward(self, norm, heads, [qkv, weight], gradient, d_weight)?)
    }

    fn activate(&self, activation: Activation, input: &Buffer) -> Result<Buffer> {
        Ok(activation::forward(self, activation, input)?)
    }

    fn activate_backward(
        &self,
        activation: Activation,
        d_output: &mut Buffer,
        input: &mut Buffer,
    ) -> Result<()> {
        Ok(activation::backward(self, activation, d_output, input)?)
    }

    fn soft_cap(&self, limit: f32, logits: &mut Buffer) -> Result<()> {
        Ok(activation::soft_cap(self, limit, logits)?)
    }

    fn soft_cap_backward(&self, limit: f32, capped: &Buffer, gradient: &mut Buffer) -> Result<()> {
        Ok(activation::soft_cap_backward(self, limit, capped, gradient)?)
    }

    fn rotary_angles(&self, positions: &Rows, frequencies: &[f32], amplitude: f32) -> Result<Buffer> {
        Ok(rotary::angles(self, positions, frequencies, amplitude)?)
    }

    fn rotate(&self, heads: Heads, angles: &Buffer, rotation: Rotation, qkv: &mut Buffer) -> Result<()> {
        Ok(rotary::rotate(self, heads, angles, rotation, qkv)?)
    }

    fn attention(&self, heads: Heads, tree: &Tree, qkv: &Buffer) -> Result<Buffer> {
        Ok(attention::forward(self, heads, tree, qkv)?)
    }

    fn attention_backward(
        &self,
        heads: Heads,
        tree: &Tree,
        d_output: &Buffer,
        qkv: &Buffer,
        output: &Buffer,
    ) -> Result<Buffer> {
        Ok(attention::backward(self, heads, tree, [qkv, output, d_output])?)
    }

    fn store_keys_and_values(
        &self,
        heads: Heads,
        qkv: &Buffer,
        slots: &Rows,
        cache: &mut Buffer,
    ) -> Result<()> {
        Ok(cache::store(self, heads, qkv, slots, cache)?)
    }

    fn cached_attention(
        &self,
        heads: Heads,
        contexts: &Contexts,
        qkv: &Buffer,
        cache: &Buffer,
    ) -> Result<Buffer> {
        Ok(cache::attend(self, heads, contexts, qkv, cache)?)
    }

    fn relative_attention(
        &self,
        heads: Heads,
        distances: Distances,
        qkv: &Buffer,
        positions: &Buffer,
    ) -> Result<Buffer> {
        Ok(relative_attention::forward(self, heads, distances, [qkv, positions])?)
    }

    fn convolve(
        &self,
        taps: &Rows,
        input: &Buffer,
        history: Option<&Buffer>,
        weight: &Buffer,
    ) -> Result<Buffer> {
        Ok(convolution::forward(self, taps, [input, weight], history)?)
    }

    fn convolve_backward(
        &self,
        taps: &Rows,
        d_output: &Buffer,
        input: &Buffer,
        weight: &Buffer,
        d_weight: Option<&mut Buffer>,
    ) -> Result<Buffer> {
        Ok(convolution::backward(self, taps, [d_output, input, weight], d_weight)?)
    }

    fn delta_gates(&self, heads: DeltaHeads, input: &Buffer, parameters: &Buffer) -> Result<Buffer> {
        Ok(delta_rule::gates(self, heads, input, parameters)?)
    }

    fn delta_rule(
        &self,
        input: &DeltaInput<Buffer>,
        segments: &Segments,
        states: &mut Buffer,
    ) -> Result<DeltaOutput<Buffer>> {
        Ok(delta_rule::forward(self, input, segments, states)?)
    }

    fn delta_rule_backward(
        &self,
        input: &DeltaInput<Buffer>,
        segments: &Segments,
        errors: &Buffer,
        d_output: &Buffer,
    ) -> Result<DeltaGradients<Buffer>> {
        Ok(delta_rule::backward(self, input, segments, [errors, d_output])?)
    }

    fn softmax(&self, temperature: f64, picks: &[Pick], logits: &mut Buffer) -> Result<Vec<PickScore>> {
        Ok(softmax::forward(self, temperature, picks, logits)?)
    }

    fn softmax_backward(
        &self,
        temperature: f64,
        picks: &[Pick],
        derivatives: &[f64],
        logits: &mut Buffer,
    ) -> Result<()> {
        *logits = softmax::backward(self, temperature, picks, derivatives, logits)?;
        Ok(())
    }

    fn kl_divergence(
        &self,
        temperature: f64,
        weights: &[f64],
        teacher_logits: &Buffer,
        logits: &mut Buffer,
    ) -> Result<Vec<f64>> {
        Ok(softmax::kl_divergence(self, temperature, weights, teacher_logits, logits)?)
    }

    fn sample(
        &self,
        temperature: f64,
        truncation: Truncation,
        draws: &[Draw],
        logits: Buffer,
    ) -> Result<Vec<Sampled>> {
        Ok(sample::sample(self, temperature, truncation, draws, &logits)?)
    }

    fn sum_of_squares(&self, buffers: &[&Buffer]) -> Result<f64> {
        Ok(optimizer::sum_of_squares(self, buffers)?)
    }

    fn adamw(
        &self,
        update: AdamW,
        gradient: &Buffer,
        moments: &mut [Buffer; 2],
        weight: &mut Buffer,
    ) -> Result<()> {
        Ok(optimizer::adamw(self, update, gradient, moments, weight)?)
    }
}
