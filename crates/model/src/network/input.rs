//! Tokens and their positions on the back end, and what the layers of one pass over them hand to each other.

use std::collections::BTreeMap;

use pistar_kernels::Backend;
use pistar_methods::Token;

use super::paths::{Mixing, Paths};
use super::routing::Balance;
use crate::describe::architecture::{Architecture, distinct};
use crate::describe::rotary::Rotary;
use crate::error::Result;

pub(crate) struct Input<B: Backend> {
    pub tokens: B::Rows,
    /// The same, on the host.
    pub token_ids: Vec<Token>,
    /// Where the model has a table of positions, these are rows of it.
    pub positions: B::Rows,
    angles: Vec<(Rotary, B::Buffer)>,
    /// The rows whose final hidden state is wanted, unless that is all of them. In the last layer, the others are
    /// needed only for what later tokens see of them.
    pub output_rows: Option<B::Rows>,
    /// Present while the routers' auxiliary loss is learnt.
    pub balance: Option<Balance>,
}

/// What some layers need of earlier ones, besides the residual stream. In the backward pass, its gradient.
pub(crate) struct SideInputs<B: Backend> {
    /// All layers' embeddings, side by side.
    pub per_layer_embedding: Option<B::Buffer>,
    /// By the layer that they come from.
    pub keys_and_values: BTreeMap<usize, B::Buffer>,
}

impl<B: Backend> Default for SideInputs<B> {
    fn default() -> Self {
        Self { per_layer_embedding: None, keys_and_values: BTreeMap::new() }
    }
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

        let mut angles = Vec::new();
        for rotary in distinct(architecture.attention_kinds().filter_map(|kind| kind.rotary.as_ref())) {
            angles.push((
                rotary.clone(),
                backend.rotary_angles(&positions, &rotary.frequencies(), rotary.amplitude())?,
            ));
        }
        let output_rows =
            if output_rows.len() < tokens.len() { Some(backend.rows(output_rows)?) } else { None };
        let token_ids = tokens.to_vec();
        Ok(Self { tokens: backend.rows(tokens)?, token_ids, positions, angles, output_rows, balance: None })
    }

    pub fn angles(&self, rotary: &Rotary) -> &B::Buffer {
        &self.angles.iter().find(|(own, _)| own == rotary).expect("there are angles for each rotation").1
    }
}

/// What a layer's forward pass is given.
pub(crate) struct Forward<'a, B: Backend> {
    pub input: &'a Input<B>,
    pub mixing: &'a mut dyn Mixing<B>,
    pub side: &'a mut SideInputs<B>,
}

/// What its backward pass is given.
pub(crate) struct Backward<'a, B: Backend> {
    pub input: &'a Input<B>,
    pub paths: &'a Paths<B>,
    pub d_side: &'a mut SideInputs<B>,
}
