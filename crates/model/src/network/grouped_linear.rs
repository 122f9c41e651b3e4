//! One matrix for each expert, with their LoRA adapters, forward and backward.

use pistar_kernels::Backend;

use super::buffers::scaled_factor;
use super::linear::LowRank;
use super::parameters::Parameters;
use crate::describe::tensor::Tensor;
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct GroupedLinear {
    weight: TensorId,
    adapter: Option<LowRank>,
}

impl GroupedLinear {
    pub fn new(tensors: &mut TensorList, weight: Tensor) -> Self {
        let weight = tensors.add(weight);
        Self { weight, adapter: LowRank::of_parameter(tensors, weight) }
    }

    /// `groups` has the number of rows of each expert.
    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        groups: &[usize],
        input: &B::Buffer,
    ) -> Result<B::Buffer> {
        let backend = &parameters.backend;
        let by = |weight, input: &B::Buffer| backend.grouped_linear(groups, input, parameters.weight(weight));
        let mut output = by(self.weight, input)?;
        if let Some(adapter) = &self.adapter {
            backend.add(&by(adapter.b, &by(adapter.a, input)?)?, adapter.scale, 0, &mut output)?;
        }
        Ok(output)
    }

    /// Adds to the module's gradients, and returns the input's. `input` is called only if something here is trained.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        groups: &[usize],
        input: impl FnOnce() -> Result<B::Buffer>,
        d_output: &B::Buffer,
    ) -> Result<B::Buffer> {
        let backend = &parameters.backend.clone();
        let mut d_input = backend.grouped_input_gradient(groups, d_output, parameters.weight(self.weight))?;
        if self.adapter.is_none() && parameters.with_gradient(self.weight).1.is_none() {
            return Ok(d_input);
        }
        let input = input()?;
        let learn =
            |parameters: &mut Parameters<B>, weight, d_output: &B::Buffer, input: &B::Buffer| -> Result<()> {
                if let (_, Some(d_weight)) = parameters.with_gradient_buffer(weight)? {
                    backend.grouped_weight_gradient(groups, d_output, input, d_weight)?;
                }
                Ok(())
            };
        learn(parameters, self.weight, d_output, &input)?;
        if let Some(LowRank { a, b, scale, .. }) = self.adapter {
            let narrow = scaled_factor(
                backend,
                &backend.grouped_linear(groups, &input, parameters.weight(a))?,
                scale,
            )?;
            let d_narrow = backend.grouped_input_gradient(groups, d_output, parameters.weight(b))?;
            let d_narrow = scaled_factor(backend, &d_narrow, scale)?;
            backend.add(
                &backend.grouped_input_gradient(groups, &d_narrow, parameters.weight(a))?,
                1.0,
                0,
                &mut d_input,
            )?;
            learn(parameters, a, &d_narrow, &input)?;
            learn(parameters, b, d_output, &narrow)?;
        }
        Ok(d_input)
    }
}
