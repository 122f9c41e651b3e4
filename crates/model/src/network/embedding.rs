//! From tokens and their positions to the first layer's input, and the gradient back.

use pistar_kernels::Backend;

use super::input::Input;
use super::parameters::Parameters;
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
        Self { tokens, adapted_rows: None, scale: options.scale, positions, token_types }
    }

    pub fn forward<B: Backend>(&self, parameters: &Parameters<B>, input: &Input<B>) -> Result<B::Buffer> {
        let backend = &parameters.backend;
        let mut embedded = backend.gather(parameters.weight(self.tokens), &input.tokens)?;
        if let Some(rows) = &self.adapted_rows {
            rows.embed(parameters, &input.token_ids, &mut embedded)?;
        }
        let mut stream = self.scaled(backend, embedded)?;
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
        d_stream: B::Buffer,
    ) -> Result<()> {
        let backend = parameters.backend.clone();
        if let Some(table) = self.positions
            && let (_, Some(d_table)) = parameters.with_gradient_buffer(table)?
        {
            backend.scatter_add(&d_stream, &input.positions, d_table)?;
        }
        let d_tokens = self.scaled(&backend, d_stream)?;
        if let (_, Some(d_table)) = parameters.with_gradient_buffer(self.tokens)? {
            backend.scatter_add(&d_tokens, &input.tokens, d_table)?;
        }
        if let Some(rows) = &self.adapted_rows {
            rows.embed_backward(parameters, &input.token_ids, &d_tokens)?;
        }
        Ok(())
    }

    fn scaled<B: Backend>(&self, backend: &B, rows: B::Buffer) -> Result<B::Buffer> {
        if self.scale == 1.0 {
            return Ok(rows);
        }
        // `Backend::columns` scales too, but it could round the stream to bfloat16.
        let mut scaled = backend.zeros(backend.shape(&rows))?;
        backend.add(&rows, self.scale, 0, &mut scaled)?;
        Ok(scaled)
    }
}
