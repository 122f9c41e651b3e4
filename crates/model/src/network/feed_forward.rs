//! The half of a layer that works on each token alone. Each kind has a file of its own.

use pistar_kernels::Backend;

use super::dense::{Dense, DenseTape};
use super::linear::Linear;
use super::norm::{NormModule, PreNorm};
use super::parameters::Parameters;
use crate::describe::architecture::Architecture;
use crate::describe::tensor_list::TensorList;
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) enum FeedForward {
    Dense(Dense),
}

/// What a feed-forward block's backward pass needs from its forward pass.
pub(crate) enum FeedForwardTape<B: Backend> {
    Dense(DenseTape<B>),
}

impl FeedForward {
    pub fn new(architecture: &Architecture, tensors: &mut TensorList, layer: &str) -> Self {
        Self::Dense(Dense::new(architecture, tensors, layer))
    }

    /// Puts a norm between the block's output and the residual stream.
    pub fn set_output_norm(&mut self, norm: NormModule) {
        match self {
            Self::Dense(dense) => dense.down.norm = Some(norm),
        }
    }

    pub fn linear_modules(&self) -> Vec<&Linear> {
        match self {
            Self::Dense(dense) => vec![&dense.up, &dense.down.linear],
        }
    }

    /// Returns `stream` with the block's output added.
    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        input: PreNorm<B>,
        stream: &B::Buffer,
    ) -> Result<(B::Buffer, FeedForwardTape<B>)> {
        match self {
            Self::Dense(dense) => {
                let (sum, tape) = dense.forward(parameters, input, stream)?;
                Ok((sum, FeedForwardTape::Dense(tape)))
            }
        }
    }

    /// Returns the gradient of the normed input.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        tape: FeedForwardTape<B>,
        input: PreNorm<B>,
        d_stream: &B::Buffer,
    ) -> Result<B::Buffer> {
        match (self, tape) {
            (Self::Dense(dense), FeedForwardTape::Dense(tape)) => {
                dense.backward(parameters, tape, input, d_stream)
            }
        }
    }
}
