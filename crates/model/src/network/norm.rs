//! A norm of the residual stream, with its weights, forward and backward.

use pistar_kernels::{Backend, Norm, NormKind};

use super::parameters::Parameters;
use crate::describe::architecture::Architecture;
use crate::describe::tensor::{Tensor, TensorKind};
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct NormModule {
    norm: Norm,
    gain: TensorId,
    bias: Option<TensorId>,
}

impl NormModule {
    pub fn new(architecture: &Architecture, tensors: &mut TensorList, module: String) -> Self {
        let stack = [(module, architecture.hidden)];
        let gain = tensors.add(Tensor::new(TensorKind::Gain, &stack, 1));
        let has_bias = architecture.norm.kind == NormKind::Layer;
        let bias = has_bias.then(|| tensors.add(Tensor::new(TensorKind::Bias, &stack, 1)));
        Self { norm: architecture.norm, gain, bias }
    }

    /// The normed input, with `residual` added if there is one.
    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        input: &B::Buffer,
        residual: Option<&B::Buffer>,
    ) -> Result<B::Buffer> {
        let gain = parameters.weight(self.gain);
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
        if let Some(bias) = self.bias {
            parameters.add_to_bias_gradient(bias, d_output)?;
        }
        let backend = parameters.backend.clone();
        let (gain, d_gain) = parameters.with_gradient_buffer(self.gain)?;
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
