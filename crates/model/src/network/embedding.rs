//! From tokens and their positions to the first layer's input, and the gradient back.

use pistar_kernels::Backend;

use super::buffers::scaled;
use super::input::{Input, SideInputs};
use super::parameters::Parameters;
use super::per_layer_embedding::PerLayerEmbedding;
use super::token_rows::TokenRows;
use crate::describe::architecture::Architecture;
use crate::describe::tensor::Tensor;
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct Embedding {
    pub tokens: TensorId,
    pub adapted_rows: Option<TokenRows>,
    /// Multiplies the tokens' rows.
    scale: f32,
    positions: Option<TensorId>,
    token_types: Option<TensorId>,
    per_layer: Option<PerLayerEmbedding>,
}

impl Embedding {
    pub fn new(architecture: &Architecture, tensors: &mut TensorList) -> Self {
        let Architecture { names, vocabulary, context, hidden, embedding: options, .. } = *architecture;
        let mut table = |module, rows| tensors.add(Tensor::table(names.in_backbone(module), rows, hidden));
        let tokens = table(names.token_embedding, vocabulary);
        let positions = options.first_position.map(|first| table(names.position_embedding, first + context));
        let token_types = match &names.encoder {
            Some(encoder) if options.token_types > 0 => Some(table(encoder.token_types, options.token_types)),
            _ => None,
        };
        // The stream is kept divided by the scale of the blocks' outputs.
        let scale = options.scale / architecture.residual_scale;
        let per_layer = PerLayerEmbedding::new(architecture, tensors);
        Self { tokens, adapted_rows: None, scale, positions, token_types, per_layer }
    }

    /// What the layers get besides `stream`, which is what `forward` gave.
    pub fn side_inputs<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        input: &Input<B>,
        stream: &B::Buffer,
    ) -> Result<SideInputs<B>> {
        let per_layer = self.per_layer.as_ref().map(|own| own.forward(parameters, input, stream));
        Ok(SideInputs { per_layer_embedding: per_layer.transpose()?, ..SideInputs::default() })
    }

    pub fn forward<B: Backend>(&self, parameters: &Parameters<B>, input: &Input<B>) -> Result<B::Buffer> {
        let backend = &parameters.backend;
        let mut embedded = backend.gather(parameters.weight(self.tokens), &input.tokens)?;
        if let Some(rows) = &self.adapted_rows {
            rows.embed(parameters, &input.token_ids, &mut embedded)?;
        }
        let mut stream = scaled(backend, embedded, self.scale)?;
        if let Some(table) = self.positions {
            let rows = backend.gather(parameters.weight(table), &input.positions)?;
            backend.add(&rows, 1.0, 0, &mut stream)?;
        }
        if let Some(table) = self.token_types {
            // A text is one segment, so every token has the first type.
            let types = backend.rows(&vec![0; backend.shape(&stream).rows])?;
            let rows = backend.gather(parameters.weight(table), &types)?;
            backend.add(&rows, 1.0, 0, &mut stream)?;
        }
        Ok(stream)
    }

    /// Token types get no gradient: only encoders have them, and those are never trained.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        input: &Input<B>,
        mut d_stream: B::Buffer,
        d_side: SideInputs<B>,
    ) -> Result<()> {
        let backend = parameters.backend.clone();
        if let Some((per_layer, gradient)) = self.per_layer.as_ref().zip(d_side.per_layer_embedding) {
            let stream = self.forward(parameters, input)?;
            backend.add(
                &per_layer.backward(parameters, input, &stream, &gradient)?,
                1.0,
                0,
                &mut d_stream,
            )?;
        }
        if let Some(table) = self.positions
            && let (_, Some(d_table)) = parameters.with_gradient_buffer(table)?
        {
            backend.scatter_add(&d_stream, &input.positions, d_table)?;
        }
        let d_tokens = scaled(&backend, d_stream, self.scale)?;
        if let (_, Some(d_table)) = parameters.with_gradient_buffer(self.tokens)? {
            backend.scatter_add(&d_tokens, &input.tokens, d_table)?;
        }
        if let Some(rows) = &self.adapted_rows {
            rows.embed_backward(parameters, &input.token_ids, &d_tokens)?;
        }
        Ok(())
    }
}
