//! The dense feed-forward block, forward and backward: an up projection, an activation and a down projection.

use pistar_kernels::{Activation, Backend};

use super::linear::Linear;
use super::norm::PreNorm;
use super::output_projection::{OutputProjection, OutputTape};
use super::parameters::Parameters;
use crate::describe::architecture::Architecture;
use crate::describe::tensor::stack;
use crate::describe::tensor_list::TensorList;
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct Dense {
    /// With a gated activation, this holds the gate too.
    pub up: Linear,
    pub activation: Activation,
    pub down: OutputProjection,
}

/// The activation is cheaper to compute again than to keep.
pub(crate) struct DenseTape<B: Backend> {
    up: B::Buffer,
    down: OutputTape<B>,
}

impl Dense {
    /// `layer` is the layer's name in a checkpoint.
    pub fn new(
        architecture: &Architecture,
        tensors: &mut TensorList,
        layer: &str,
        intermediate: usize,
    ) -> Self {
        let Architecture { names, hidden, activation, biases, .. } = *architecture;
        let up_widths = vec![intermediate; if activation.gated { 2 } else { 1 }];
        let up_stack = stack(layer, names.up, &up_widths);
        let down_stack = stack(layer, &[names.down], &[hidden]);
        let up = Linear::new(architecture, tensors, &up_stack, hidden, biases.feed_forward);
        let down = Linear::new(architecture, tensors, &down_stack, intermediate, biases.feed_forward);
        Self { up, activation, down: OutputProjection { linear: down, norm: None } }
    }

    /// Returns `stream` with the block's output added.
    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        input: PreNorm<B>,
        stream: &B::Buffer,
    ) -> Result<(B::Buffer, DenseTape<B>)> {
        let up = self.up.forward(parameters, &input.compute(parameters)?, None)?;
        let activated = parameters.backend.activate(self.activation, &up)?;
        let (sum, down) = self.down.forward(parameters, &activated, stream)?;
        Ok((sum, DenseTape { up, down }))
    }

    /// Returns the gradient of the normed input.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        tape: DenseTape<B>,
        input: PreNorm<B>,
        d_stream: &B::Buffer,
    ) -> Result<B::Buffer> {
        let d_projected = self.down.norm_backward(parameters, tape.down, d_stream)?;
        let d_projected = d_projected.as_ref().unwrap_or(d_stream);
        // One kernel turns the activation's gradient into the activation, and its input into that input's gradient.
        let (mut activated, d_narrows) = self.down.linear.input_gradient(parameters, d_projected)?;
        let mut d_up = tape.up;
        parameters.backend.activate_backward(self.activation, &mut activated, &mut d_up)?;
        self.down.linear.add_to_gradients(parameters, &activated, d_projected, &d_narrows)?;
        drop(activated);
        let normed = input.compute(parameters)?;
        self.up.backward(parameters, &normed, &d_up)
    }
}
