//! `Backend`, operation by operation.

use std::ops::Range;

use super::buffer::Buffer;
use super::tree::Tree;
use super::view::Write;
use super::{
    Cpu, activation, attention, cache, convolution, delta_rule, grouped, linear, norm, optimizer,
    relative_attention, rotary, rows, sample, softmax,
};
use crate::{
    Activation, AdamW, Backend, DType, DeltaGradients, DeltaHeads, DeltaInput, DeltaOutput, Distances, Draw,
    Heads, Norm, Pick, PickScore, Reach, Result, Rotation, Sampled, Segments, Shape, Source, Storage,
    Truncation, profile,
};

impl Backend for Cpu {
    type Buffer = Buffer;
    type Rows = Vec<u32>;
    type Tree = Tree;
    type Contexts = Vec<Vec<u32>>;

    fn zeros(&self, shape: Shape) -> Result<Buffer> {
        let _timer = profile::kernel("zeros");
        Buffer::zeros(&self.arena, shape)
    }

    fn reserve(&self, shape: Shape) -> Result<Buffer> {
        Buffer::new(&self.arena, shape)
    }

    fn upload(&self, values: &[f32], shape: Shape, dtype: DType) -> Result<Buffer> {
        assert_eq!(values.len(), shape.elements());
        let source = |start, piece: &mut [f32]| piece.copy_from_slice(&values[start..][..piece.len()]);
        self.upload_frozen(&source, shape, Storage::Exact(dtype))
    }

    fn upload_frozen(&self, source: Source, shape: Shape, storage: Storage) -> Result<Buffer> {
        Buffer::from_source(&self.arena, self.isa, source, shape, storage)
    }

    fn download(&self, buffer: &Buffer) -> Result<Vec<f32>> {
        let mut values = vec![0.0; buffer.shape.elements()];
        buffer.elements().widen_into(0, &mut values);
        Ok(values)
    }

    fn shape(&self, buffer: &Buffer) -> Shape {
        buffer.shape
    }

    fn dtype(&self, buffer: &Buffer) -> DType {
        if let Storage::Exact(dtype) = buffer.storage { dtype } else { DType::F32 }
    }

    fn rows(&self, rows: &[u32]) -> Result<Vec<u32>> {
        Ok(rows.to_vec())
    }

    fn tree(&self, subtree_ends: &[u32], reach: Reach) -> Result<Tree> {
        Ok(Tree::new(subtree_ends, reach))
    }

    fn contexts(&self, slots: &[&[u32]]) -> Result<Vec<Vec<u32>>> {
        Ok(slots.iter().map(|slots| slots.to_vec()).collect())
    }

    fn gather(&self, source: &Buffer, rows: &Vec<u32>) -> Result<Buffer> {
        rows::gather(self, source, rows)
    }

    fn scatter_add(&self, source: &Buffer, rows: &Vec<u32>, target: &mut Buffer) -> Result<()> {
        rows::scatter_add(self, source, rows, target);
        Ok(())
    }

    fn copy_rows(&self, source: &Buffer, [from, to]: [&Vec<u32>; 2], target: &mut Buffer) -> Result<()> {
        rows::copy(source, [from, to], target);
        Ok(())
    }

    fn scale_rows(&self, factors: &[f32], target: &mut Buffer) -> Result<()> {
        rows::scale(self, factors, target);
        Ok(())
    }

    fn row_dots(&self, a: &Buffer, b: &Buffer) -> Result<Vec<f32>> {
        Ok(rows::dots(self, a, b))
    }

    fn columns(&self, source: &Buffer, factor: f32, columns: Range<usize>) -> Result<Buffer> {
        rows::columns(self, source, factor, columns)
    }

    fn add(&self, source: &Buffer, factor: f32, first_column: usize, target: &mut Buffer) -> Result<()> {
        rows::add(self, source, factor, first_column, target);
        Ok(())
    }

    fn add_row_sum(&self, source: &Buffer, target: &mut Buffer) -> Result<()> {
        let _timer = profile::kernel("bias gradient");
        rows::add_row_sum(self, source, target);
        Ok(())
    }

    fn linear(
        &self,
        input: &Buffer,
        weight: &Buffer,
        bias: Option<&Buffer>,
        residual: Option<&Buffer>,
    ) -> Result<Buffer> {
        linear::forward(self, input, weight, bias, residual)
    }

    fn linear_input_gradient(&self, d_output: &Buffer, weight: &Buffer) -> Result<Buffer> {
        self.columns_input_gradient(d_output, 0..d_output.shape.columns, weight)
    }

    fn linear_weight_gradient(
        &self,
        d_output: &Buffer,
        input: &Buffer,
        d_weight: &mut Option<Buffer>,
    ) -> Result<()> {
        self.columns_weight_gradient(d_output, 0..d_output.shape.columns, input, d_weight)
    }

    fn add_linear(
        &self,
        input: &Buffer,
        weight: &Buffer,
        first_column: usize,
        target: &mut Buffer,
    ) -> Result<()> {
        let columns = first_column..first_column + weight.shape.rows;
        linear::product(self, input, weight, target.target().part(0..input.shape.rows, columns), Write::Add)
    }

    fn add_input_gradient(&self, d_output: &Buffer, weight: &Buffer, d_input: &mut Buffer) -> Result<()> {
        linear::input_gradient(self, d_output.view(), weight, d_input, Write::Add)
    }

    fn columns_input_gradient(
        &self,
        d_output: &Buffer,
        columns: Range<usize>,
        weight: &Buffer,
    ) -> Result<Buffer> {
        let rows = d_output.shape.rows;
        let mut d_input = Buffer::new(&self.arena, Shape::new(rows, weight.shape.columns))?;
        linear::input_gradient(
            self,
            d_output.view().part(0..rows, columns),
            weight,
            &mut d_input,
            Write::Replace,
        )?;
        Ok(d_input)
    }

    fn columns_weight_gradient(
        &self,
        d_output: &Buffer,
        columns: Range<usize>,
        input: &Buffer,
        d_weight: &mut Option<Buffer>,
    ) -> Result<()> {
        linear::weight_gradient(self, d_output.view().part(0..d_output.shape.rows, columns), input, d_weight)
    }

    fn grouped_linear(&self, groups: &[usize], input: &Buffer, weight: &Buffer) -> Result<Buffer> {
        grouped::forward(self, groups, input, weight)
    }

    fn grouped_input_gradient(&self, groups: &[usize], d_output: &Buffer, weight: &Buffer) -> Result<Buffer> {
        grouped::input_gradient(self, groups, d_output, weight)
    }

    fn grouped_weight_gradient(
        &self,
        groups: &[usize],
        d_output: &Buffer,
        input: &Buffer,
        d_weight: &mut Buffer,
    ) -> Result<()> {
        grouped::weight_gradient(self, groups, [d_output, input], d_weight)
    }

    fn norm(
        &self,
        norm: Norm,
        input: &Buffer,
        weight: &Buffer,
        bias: Option<&Buffer>,
        residual: Option<&Buffer>,
    ) -> Result<Buffer> {
        norm::forward(self, norm, [input, weight], bias, residual)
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
        norm::backward(self, norm, [d_output, input, weight], d_input, d_weight)
    }

    fn norm_heads(&self, norm: Norm, heads: Heads, qkv: &Buffer, weight: &Buffer) -> Result<Buffer> {
        norm::heads_forward(self, norm, heads, qkv, weight)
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
        norm::heads_backward(self, norm, heads, [qkv, weight], gradient, d_weight)
    }

    fn activate(&self, activation: Activation, input: &Buffer) -> Result<Buffer> {
        activation::forward(self, activation, input)
    }

    fn activate_backward(
        &self,
        activation: Activation,
        d_output: &mut Buffer,
        input: &mut Buffer,
    ) -> Result<()> {
        activation::backward(self, activation, d_output, input);
        Ok(())
    }

    fn soft_cap(&self, limit: f32, logits: &mut Buffer) -> Result<()> {
        activation::soft_cap(self, limit, logits);
        Ok(())
    }

    fn soft_cap_backward(&self, limit: f32, capped: &Buffer, gradient: &mut Buffer) -> Result<()> {
        activation::soft_cap_backward(limit, capped, gradient);
        Ok(())
    }

    fn rotary_angles(&self, positions: &Vec<u32>, frequencies: &[f32], amplitude: f32) -> Result<Buffer> {
        rotary::angles(self, positions, frequencies, amplitude)
    }

    fn rotate(&self, heads: Heads, angles: &Buffer, rotation: Rotation, qkv: &mut Buffer) -> Result<()> {
        rotary::rotate(self, heads, angles, rotation, qkv);
        Ok(())
    }

    fn attention(&self, heads: Heads, tree: &Tree, qkv: &Buffer) -> Result<Buffer> {
        attention::forward(self, heads, tree, qkv)
    }

    fn attention_backward(
        &self,
        heads: Heads,
        tree: &Tree,
        d_output: &Buffer,
        qkv: &Buffer,
        _output: &Buffer,
    ) -> Result<Buffer> {
        attention::backward(self, heads, tree, d_output, qkv)
    }

    fn store_keys_and_values(
        &self,
        heads: Heads,
        qkv: &Buffer,
        slots: &Vec<u32>,
        cache: &mut Buffer,
    ) -> Result<()> {
        cache::store(heads, qkv, slots, cache);
        Ok(())
    }

    fn cached_attention(
        &self,
        heads: Heads,
        contexts: &Vec<Vec<u32>>,
        qkv: &Buffer,
        cache: &Buffer,
    ) -> Result<Buffer> {
        cache::attend(self, heads, contexts, qkv, cache)
    }

    fn relative_attention(
        &self,
        heads: Heads,
        distances: Distances,
        qkv: &Buffer,
        positions: &Buffer,
    ) -> Result<Buffer> {
        relative_attention::forward(self, heads, distances, [qkv, positions])
    }

    fn convolve(
        &self,
        taps: &Vec<u32>,
        input: &Buffer,
        history: Option<&Buffer>,
        weight: &Buffer,
    ) -> Result<Buffer> {
        convolution::forward(self, taps, [input, weight], history)
    }

    fn convolve_backward(
        &self,
        taps: &Vec<u32>,
        d_output: &Buffer,
        input: &Buffer,
        weight: &Buffer,
        d_weight: Option<&mut Buffer>,
    ) -> Result<Buffer> {
        convolution::backward(self, taps, [d_output, input, weight], d_weight)
    }

    fn delta_gates(&self, heads: DeltaHeads, input: &Buffer, parameters: &Buffer) -> Result<Buffer> {
        delta_rule::gates(self, heads, input, parameters)
    }

    fn delta_rule(
        &self,
        input: &DeltaInput<Buffer>,
        segments: &Segments,
        states: &mut Buffer,
    ) -> Result<DeltaOutput<Buffer>> {
        delta_rule::forward(self, input, segments, states)
    }

    fn delta_rule_backward(
        &self,
        input: &DeltaInput<Buffer>,
        segments: &Segments,
        errors: &Buffer,
        d_output: &Buffer,
    ) -> Result<DeltaGradients<Buffer>> {
        delta_rule::backward(self, input, segments, [errors, d_output])
    }

    fn softmax(&self, temperature: f64, picks: &[Pick], logits: &mut Buffer) -> Result<Vec<PickScore>> {
        Ok(softmax::forward(self, temperature, picks, logits))
    }

    fn softmax_backward(
        &self,
        temperature: f64,
        picks: &[Pick],
        derivatives: &[f64],
        probabilities: &mut Buffer,
    ) -> Result<()> {
        softmax::backward(self, temperature, picks, derivatives, probabilities);
        Ok(())
    }

    fn kl_divergence(
        &self,
        temperature: f64,
        weights: &[f64],
        teacher_logits: &Buffer,
        logits: &mut Buffer,
    ) -> Result<Vec<f64>> {
        Ok(softmax::kl_divergence(self, temperature, weights, teacher_logits, logits))
    }

    fn sample(
        &self,
        temperature: f64,
        truncation: Truncation,
        draws: &[Draw],
        logits: Buffer,
    ) -> Result<Vec<Sampled>> {
        Ok(sample::sample(self, temperature, truncation, draws, logits))
    }

    fn sum_of_squares(&self, buffers: &[&Buffer]) -> Result<f64> {
        Ok(optimizer::sum_of_squares(self, buffers))
    }

    fn adamw(
        &self,
        update: AdamW,
        gradient: &Buffer,
        moments: &mut [Buffer; 2],
        weight: &mut Buffer,
    ) -> Result<()> {
        optimizer::adamw(self, update, gradient, moments, weight);
        Ok(())
    }
}
