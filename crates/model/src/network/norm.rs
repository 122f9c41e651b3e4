//! A norm of the residual stream, with its weights, forward and backward.

use pistar_kernels::{Backend, Norm};

use super::buffers::scaled_factor;
use super::parameters::Parameters;
use crate::describe::architecture::Architecture;
use crate::describe::tensor::{Tensor, TensorKind};
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct NormModule {
    norm: Norm,
    /// Without one, the module passes its input on as it is.
    gain: Option<TensorId>,
    bias: Option<TensorId>,
}

impl NormModule {
    pub fn new(architecture: &Architecture, tensors: &mut TensorList, module: String) -> Self {
        Self::if_named(architecture, tensors, Some(module))
    }

    pub fn if_named(architecture: &Architecture, tensors: &mut TensorList, module: Option<String>) -> Self {
        let Architecture { hidden, norm, residual_scale, biases, .. } = *architecture;
        // The stream is kept divided by the scale of the blocks' outputs, which spares scaling them. A norm is blind to
        // that, but for its epsilon.
        let norm = Norm { epsilon: norm.epsilon / (residual_scale * residual_scale), ..norm };
        let Some(module) = module else { return Self { norm, gain: None, bias: None } };
        let stack = [(module, hidden)];
        let gain = Some(tensors.add(Tensor::new(TensorKind::Gain, &stack, 1)));
        Self { norm, gain, bias: biases.norms.then(|| tensors.add(Tensor::new(TensorKind::Bias, &stack, 1))) }
    }

    /// The normed input, with `residual` added if there is one.
    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        input: &B::Buffer,
        residual: Option<&B::Buffer>,
    ) -> Result<B::Buffer> {
        let Some(gain) = self.gain else { return scaled_factor(&parameters.backend, input, 1.0) };
        let gain = parameters.weight(gain);
        let bias = self.bias.map(|bias| parameters.weight(bias));
        Ok(parameters.backend.norm(self.norm, input, gain, bias, residual)?)
    }

    /// Adds to the module's gradients and to `d_input`.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        input: &B::Buffer,
        d_output: &B::Buffer,
        d_input: &mut B::Buffer,
    ) -> Result<()> {
        let Some(gain) = self.gain else { return Ok(parameters.backend.add(d_output, 1.0, 0, d_input)?) };
        if let Some(bias) = self.bias {
            parameters.add_to_bias_gradient(bias, d_output)?;
        }
        let backend = parameters.backend.clone();
        let (gain, d_gain) = parameters.with_gradient_buffer(gain)?;
        Ok(backend.norm_backward(self.norm, d_output, input, gain, d_input, d_gain)?)
    }
}

/// A block's input: the residual stream under a norm. The block computes it for each pass, at the moment it
/// needs it, since a norm is cheaper to compute again than to keep.
pub(crate) struct PreNorm<'a, B: Backend> {
    pub norm: &'a NormModule,
    pub stream: &'a B::Buffer,
}

impl<B: Backend> PreNorm<'_, B> {
    pub fn compute(&self, parameters: &Parameters<B>) -> Result<B::Buffer> {
        self.norm.forward(parameters, self.stream, None)
    }
}
