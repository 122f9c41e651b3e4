//! From tokens and their positions to the first layer's input, and the gradient back.

use pistar_kernels::Backend;

use crate::Result;
use crate::transformer::{Input, Transformer};

impl<B: Backend> Transformer<B> {
    pub fn embed(&self, input: &Input<B>) -> Result<B::Buffer> {
        let (backend, blueprint) = (self.backend(), &self.parameters.blueprint);
        let rows_of = |table, rows| backend.gather(self.parameters.weight(table), rows);
        let mut stream = self.scaled(rows_of(blueprint.token_embedding, &input.tokens)?)?;
        if let Some(table) = blueprint.position_embedding {
            backend.add(&rows_of(table, &input.positions)?, 1.0, 0, &mut stream)?;
        }
        if let Some(table) = blueprint.token_types {
            // A text is one segment, so every token has the first type.
            let first = backend.rows(&vec![0; backend.shape(&stream).rows])?;
            backend.add(&backend.gather(self.parameters.weight(table), &first)?, 1.0, 0, &mut stream)?;
        }
        Ok(stream)
    }

    pub fn embed_backward(&mut self, input: &Input<B>, d_stream: B::Buffer) -> Result<()> {
        let (backend, blueprint) = (self.backend().clone(), self.blueprint());
        if let Some(table) = blueprint.position_embedding
            && let (_, Some(sum)) = self.parameters.with_sum(table)?
        {
            backend.scatter_add(&d_stream, &input.positions, sum)?;
        }
        let d_tokens = self.scaled(d_stream)?;
        if let (_, Some(sum)) = self.parameters.with_sum(blueprint.token_embedding)? {
            backend.scatter_add(&d_tokens, &input.tokens, sum)?;
        }
        Ok(())
    }

    fn scaled(&self, rows: B::Buffer) -> Result<B::Buffer> {
        let (backend, scale) = (self.backend(), self.architecture.embedding.scale);
        if scale == 1.0 {
            return Ok(rows);
        }
        // `columns` could round the stream to bfloat16.
        let mut scaled = backend.zeros(backend.shape(&rows))?;
        backend.add(&rows, scale, 0, &mut scaled)?;
        Ok(scaled)
    }
}
