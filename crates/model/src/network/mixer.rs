//! The half of a layer that moves information between tokens. Each kind has a file of its own.

use pistar_kernels::Backend;

use super::attention::{Attention, AttentionTape};
use super::delta_net::{DeltaNet, DeltaNetTape};
use super::input::{Backward, Forward};
use super::linear::Linear;
use super::norm::PreNorm;
use super::parameters::Parameters;
use crate::describe::architecture::Architecture;
use crate::describe::layer_kind::MixerKind;
use crate::describe::tensor::stack;
use crate::describe::tensor_list::TensorList;
use crate::error::Result;

/// A mixer stops short of its output projection, which the layer applies only to the rows that are needed.
#[derive(Clone, Debug)]
pub(crate) enum Mixer {
    Attention(Attention),
    DeltaNet(DeltaNet),
}

/// What a mixer's backward pass needs from its forward pass.
pub(crate) enum MixerTape<B: Backend> {
    Attention(AttentionTape<B>),
    DeltaNet(DeltaNetTape<B>),
}

impl Mixer {
    /// With its output projection.
    pub fn new(architecture: &Architecture, tensors: &mut TensorList, layer: usize) -> (Self, Linear) {
        let Architecture { names, hidden, biases, .. } = *architecture;
        let (mixer, output, width, has_bias) = match &architecture.layers[layer].mixer {
            MixerKind::Attention(kind) => {
                let mixer = Self::Attention(Attention::new(architecture, tensors, layer, kind));
                (mixer, names.attention_output, kind.heads.query_width(), biases.attention_output)
            }
            MixerKind::DeltaNet(kind) => {
                let mixer = Self::DeltaNet(DeltaNet::new(architecture, tensors, layer, *kind));
                (mixer, names.delta_net.map_or("", |names| names.output), kind.heads.value_width(), false)
            }
        };
        let output = stack(&names.layer(layer), &[output], &[hidden]);
        (mixer, Linear::new(architecture, tensors, &output, width, has_bias))
    }

    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        normed: PreNorm<B>,
        pass: &mut Forward<B>,
    ) -> Result<(B::Buffer, MixerTape<B>)> {
        match self {
            Self::Attention(attention) => {
                let (mixed, tape) = attention.forward(parameters, normed, pass)?;
                Ok((mixed, MixerTape::Attention(tape)))
            }
            Self::DeltaNet(delta_net) => {
                let (mixed, tape) = delta_net.forward(parameters, normed, pass)?;
                Ok((mixed, MixerTape::DeltaNet(tape)))
            }
        }
    }

    /// Returns the gradient of the normed input.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        tape: MixerTape<B>,
        normed: PreNorm<B>,
        pass: &mut Backward<B>,
        (mixed, d_mixed): (&B::Buffer, B::Buffer),
    ) -> Result<B::Buffer> {
        match (self, tape) {
            (Self::Attention(attention), MixerTape::Attention(tape)) => {
                attention.backward(parameters, tape, normed, pass, (mixed, d_mixed))
            }
            (Self::DeltaNet(delta_net), MixerTape::DeltaNet(tape)) => {
                delta_net.backward(parameters, tape, normed, pass, d_mixed)
            }
            _ => unreachable!("a tape is its own mixer's"),
        }
    }
}
