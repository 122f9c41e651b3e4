//! Gemma 4's embeddings for each layer: how they are made, and the block at the end of a layer that takes its own in.

use std::ops::Range;

use pistar_kernels::{Backend, Norm, Shape};

use super::buffers::{gather_backward, part, scaled_copy, scaled_factor};
use super::gate::Gate;
use super::group_norm::GroupNorm;
use super::input::Input;
use super::linear::Linear;
use super::norm::NormModule;
use super::output_projection::{OutputProjection, OutputTape};
use super::parameters::Parameters;
use crate::describe::architecture::Architecture;
use crate::describe::names::PerLayerEmbeddingNames;
use crate::describe::tensor::Tensor;
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

/// Of each of the embedding's two terms.
const SHARE: f32 = std::f32::consts::FRAC_1_SQRT_2;

/// A row of a table, plus a normed projection of the token's usual embedding.
#[derive(Clone, Debug)]
pub(crate) struct PerLayerEmbedding {
    table: TensorId,
    table_scale: f32,
    projection: Linear,
    norm: GroupNorm,
}

/// Gates the layer's embedding by the stream, and adds a projection of that to the stream.
#[derive(Clone, Debug)]
pub(crate) struct PerLayerBlock {
    /// The layer's own, among all layers' embeddings.
    columns: Range<usize>,
    all_columns: usize,
    to_gates: Linear,
    gate: Gate,
    output: OutputProjection,
}

pub(crate) struct PerLayerTape<B: Backend> {
    stream: B::Buffer,
    gates: B::Buffer,
    embedding: B::Buffer,
    output: OutputTape<B>,
}

fn names_of(architecture: &Architecture) -> Option<PerLayerEmbeddingNames> {
    architecture.names.per_layer_embedding.filter(|_| architecture.embedding.per_layer > 0)
}

impl PerLayerEmbedding {
    pub fn new(architecture: &Architecture, tensors: &mut TensorList) -> Option<Self> {
        let own = names_of(architecture)?;
        let Architecture { names, vocabulary, hidden, norm, embedding, .. } = *architecture;
        let width = architecture.layers.len() * embedding.per_layer;
        // transformers divides the projection by √hidden. The norm undoes that, but for its epsilon.
        let norm = Norm { epsilon: norm.epsilon * hidden as f32, ..norm };
        Some(Self {
            table: tensors.add(Tensor::table(names.in_backbone(own.table), vocabulary, width)),
            table_scale: SHARE * (embedding.per_layer as f32).sqrt(),
            projection: Linear::new(
                architecture,
                tensors,
                &[(names.in_backbone(own.projection), width)],
                hidden,
                false,
            ),
            norm: GroupNorm::learnt(
                tensors,
                names.in_backbone(own.projection_norm),
                norm,
                embedding.per_layer,
            ),
        })
    }

    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        input: &Input<B>,
        embedded: &B::Buffer,
    ) -> Result<B::Buffer> {
        let backend = &parameters.backend;
        let normed = self.norm.forward(parameters, &self.projection.forward(parameters, embedded, None)?)?;
        let mut sum = scaled_copy(backend, &normed, SHARE)?;
        backend.add(
            &backend.gather(parameters.weight(self.table), &input.tokens)?,
            self.table_scale,
            0,
            &mut sum,
        )?;
        Ok(sum)
    }

    /// Returns the gradient of `embedded`.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        input: &Input<B>,
        embedded: &B::Buffer,
        d_output: &B::Buffer,
    ) -> Result<B::Buffer> {
        let backend = &parameters.backend.clone();
        if let (_, Some(d_table)) = parameters.with_gradient_buffer(self.table)? {
            backend.scatter_add(
                &scaled_copy(backend, d_output, self.table_scale)?,
                &input.tokens,
                d_table,
            )?;
        }
        let projected = self.projection.forward(parameters, embedded, None)?;
        let d_projected =
            self.norm.backward(parameters, &projected, scaled_factor(backend, d_output, SHARE)?)?;
        self.projection.backward(parameters, embedded, &d_projected)
    }
}

impl PerLayerBlock {
    pub fn new(architecture: &Architecture, tensors: &mut TensorList, layer: usize) -> Option<Self> {
        let names = names_of(architecture)?;
        let Architecture { hidden, activation, embedding, .. } = *architecture;
        let width = embedding.per_layer;
        let module = |name: &str| format!("{}.{name}", architecture.names.layer(layer));
        Some(Self {
            columns: layer * width..(layer + 1) * width,
            all_columns: architecture.layers.len() * width,
            to_gates: Linear::new(architecture, tensors, &[(module(names.gate), width)], hidden, false),
            gate: Gate(activation.function),
            output: OutputProjection {
                linear: Linear::new(architecture, tensors, &[(module(names.output), hidden)], width, false),
                norm: Some(NormModule::new(architecture, tensors, module(names.output_norm))),
            },
        })
    }

    /// `rows` are those that `stream` has, unless that is all.
    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        stream: B::Buffer,
        embeddings: &B::Buffer,
        rows: Option<&B::Rows>,
    ) -> Result<(B::Buffer, PerLayerTape<B>)> {
        let backend = &parameters.backend;
        let mut embedding = part(backend, embeddings, self.columns.clone())?;
        if let Some(rows) = rows {
            embedding = backend.gather(&embedding, rows)?;
        }
        let gates = self.to_gates.forward(parameters, &stream, None)?;
        let (sum, output) =
            self.output.forward(parameters, &self.gate.forward(backend, [&gates, &embedding])?, &stream)?;
        Ok((sum, PerLayerTape { stream, gates, embedding, output }))
    }

    /// Adds to the gradients of the stream and of all layers' embeddings.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        tape: PerLayerTape<B>,
        (rows, all_rows): (Option<&B::Rows>, usize),
        d_stream: &mut B::Buffer,
        d_embeddings: &mut Option<B::Buffer>,
    ) -> Result<()> {
        let backend = &parameters.backend.clone();
        let factors = [&tape.gates, &tape.embedding];
        let d_gated =
            self.output.backward(parameters, tape.output, &self.gate.forward(backend, factors)?, d_stream)?;
        let [d_gates, mut d_embedding] = self.gate.backward(backend, factors, d_gated)?;
        backend.add(&self.to_gates.backward(parameters, &tape.stream, &d_gates)?, 1.0, 0, d_stream)?;
        if let Some(rows) = rows {
            d_embedding = gather_backward(backend, &d_embedding, rows, all_rows)?;
        }
        let sum = match d_embeddings {
            Some(sum) => sum,
            None => d_embeddings.insert(backend.zeros(Shape::new(all_rows, self.all_columns))?),
        };
        Ok(backend.add(&d_embedding, 1.0, self.columns.start, sum)?)
    }
}
