//! The half of a layer that moves information between tokens. Each kind has a file of its own.

use pistar_kernels::Backend;

use super::attention::{Attention, AttentionTape};
use super::linear::Linear;
use super::norm::PreNorm;
use super::parameters::Parameters;
use crate::describe::architecture::Architecture;
use crate::describe::tensor_list::TensorList;
use crate::error::Result;

/// A mixer stops short of its output projection, which the layer applies only to the rows that are needed.
#[derive(Clone, Debug)]
pub(crate) enum Mixer {
    Attention(Attention),
}

/// What a mixer's backward pass needs from its forward pass.
pub(crate) enum MixerTape<B: Backend> {
    Attention(AttentionTape<B>),
}

impl Mixer {
    pub fn new(architecture: &Architecture, tensors: &mut TensorList, layer: &str) -> Self {
        Self::Attention(Attention::new(architecture, tensors, layer))
    }

    /// The columns of the mixer's output.
    pub fn width(&self) -> usize {
        match self {
            Self::Attention(attention) => attention.heads.query_width(),
        }
    }

    pub fn linear_modules(&self) -> Vec<&Linear> {
        match self {
            Self::Attention(attention) => vec![&attention.qkv],
        }
    }

    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        input: PreNorm<B>,
        angles: Option<&B::Buffer>,
        attend: impl FnOnce(&B::Buffer) -> Result<B::Buffer>,
    ) -> Result<(B::Buffer, MixerTape<B>)> {
        match self {
            Self::Attention(attention) => {
                let (mixed, tape) = attention.forward(parameters, input, angles, attend)?;
                Ok((mixed, MixerTape::Attention(tape)))
            }
        }
    }

    /// Returns the gradient of the normed input.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        tape: MixerTape<B>,
        input: PreNorm<B>,
        angles: Option<&B::Buffer>,
        tree: &B::Tree,
        [mixed, d_mixed]: [&B::Buffer; 2],
    ) -> Result<B::Buffer> {
        match (self, tape) {
            (Self::Attention(attention), MixerTape::Attention(tape)) => {
                attention.backward(parameters, tape, input, angles, tree, [mixed, d_mixed])
            }
        }
    }
}
