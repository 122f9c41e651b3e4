//! The half of a layer that works on each token alone. Each kind has a file of its own.

use pistar_kernels::Backend;

use super::dense::{Dense, DenseTape};
use super::experts::{Experts, ExpertsTape};
use super::norm::{NormModule, PreNorm};
use super::parameters::Parameters;
use super::routing::{Balance, Routing};
use crate::describe::architecture::Architecture;
use crate::describe::layer_kind::FeedForwardKind;
use crate::describe::tensor_list::TensorList;
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) enum FeedForward {
    Dense(Dense),
    Experts(Experts),
}

/// What a feed-forward block's backward pass needs from its forward pass.
pub(crate) enum FeedForwardTape<B: Backend> {
    Dense(DenseTape<B>),
    Experts(ExpertsTape<B>),
}

impl<B: Backend> FeedForwardTape<B> {
    pub fn routing(&self) -> Option<&Routing> {
        if let Self::Experts(tape) = self { Some(&tape.routing) } else { None }
    }
}

impl FeedForward {
    pub fn new(architecture: &Architecture, tensors: &mut TensorList, layer: usize) -> Self {
        let name = architecture.names.layer(layer);
        match architecture.layers[layer].feed_forward {
            FeedForwardKind::Dense { intermediate } => {
                Self::Dense(Dense::new(architecture, tensors, &name, intermediate))
            }
            FeedForwardKind::Experts(kind) => Self::Experts(Experts::new(architecture, tensors, &name, kind)),
        }
    }

    /// Puts a norm between the block's output and the residual stream.
    pub fn set_output_norm(&mut self, norm: NormModule) {
        match self {
            Self::Dense(dense) => dense.down.norm = Some(norm),
            Self::Experts(_) => unreachable!("no family with experts has such norms"),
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
            Self::Experts(experts) => {
                let (sum, tape) = experts.forward(parameters, input, stream)?;
                Ok((sum, FeedForwardTape::Experts(tape)))
            }
        }
    }

    /// Returns the gradient of the normed input.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        tape: FeedForwardTape<B>,
        input: PreNorm<B>,
        balance: Option<&Balance>,
        d_stream: &B::Buffer,
    ) -> Result<B::Buffer> {
        match (self, tape) {
            (Self::Dense(dense), FeedForwardTape::Dense(tape)) => {
                dense.backward(parameters, tape, input, d_stream)
            }
            (Self::Experts(experts), FeedForwardTape::Experts(tape)) => {
                experts.backward(parameters, tape, input, balance, d_stream)
            }
            _ => unreachable!("a tape is its own block's"),
        }
    }
}
