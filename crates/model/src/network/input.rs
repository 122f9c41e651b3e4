//! Tokens and their positions on the back end, ready for a pass.

use pistar_kernels::Backend;
use pistar_methods::Token;

use crate::describe::architecture::Architecture;
use crate::describe::rotary::Rotary;
use crate::error::Result;

pub(crate) struct Input<B: Backend> {
    pub tokens: B::Rows,
    /// The same, on the host.
    pub token_ids: Vec<Token>,
    /// Where the model has a table of positions, these are rows of it.
    pub positions: B::Rows,
    /// The rotary angles of each kind of attention.
    angles: Vec<Option<B::Buffer>>,
    /// The rows whose final hidden state is wanted, unless that is all of them.
    output_rows: Option<B::Rows>,
}

/// What one layer needs to know of the tokens.
pub(crate) struct LayerContext<'a, B: Backend> {
    pub angles: Option<&'a B::Buffer>,
    /// In the last layer, the only rows that anything reads. The others are needed only as keys and values.
    pub output_rows: Option<&'a B::Rows>,
}

impl<B: Backend> Input<B> {
    pub fn new(
        backend: &B,
        architecture: &Architecture,
        tokens: &[Token],
        positions: &[u32],
        output_rows: &[u32],
    ) -> Result<Self> {
        let first = architecture.embedding.first_position.unwrap_or(0) as u32;
        let positions: Vec<u32> = positions.iter().map(|position| first + position).collect();
        let positions = backend.rows(&positions)?;

        let angles_of =
            |rotary: Rotary| backend.rotary_angles(&positions, &rotary.frequencies(), rotary.amplitude);
        let mut angles = Vec::new();
        for kind in architecture.attention_kinds() {
            angles.push(kind.rotary.map(angles_of).transpose()?);
        }
        let output_rows =
            if output_rows.len() < tokens.len() { Some(backend.rows(output_rows)?) } else { None };
        Ok(Self { tokens: backend.rows(tokens)?, token_ids: tokens.to_vec(), positions, angles, output_rows })
    }

    pub fn context(&self, architecture: &Architecture, layer: usize) -> LayerContext<'_, B> {
        let is_last = layer + 1 == architecture.layers;
        LayerContext {
            angles: self.angles[architecture.attention_kind_of(layer)].as_ref(),
            output_rows: self.output_rows.as_ref().filter(|_| is_last),
        }
    }
}
