//! Linear modules, with their adapters, and norms: forward and backward.

use pistar_kernels::Backend;

use crate::Result;
use crate::blueprint::{Module, TensorId};
use crate::transformer::Transformer;

impl<B: Backend> Transformer<B> {
    pub fn linear(
        &self,
        module: &Module,
        input: &B::Buffer,
        residual: Option<&B::Buffer>,
    ) -> Result<B::Buffer> {
        let bias = module.bias.map(|bias| self.parameters.weight(bias));
        let mut output =
            self.backend().linear(input, self.parameters.weight(module.weight), bias, residual)?;
        for lora in &module.adapters {
            let change = self.product(lora.b, &self.product(lora.a, input)?)?;
            self.backend().add(&change, lora.scale, lora.outputs.start, &mut output)?;
        }
        Ok(output)
    }

    /// Adds to the module's gradients, and returns the input's.
    pub fn linear_backward(
        &mut self,
        module: &Module,
        input: &B::Buffer,
        d_output: &B::Buffer,
    ) -> Result<B::Buffer> {
        self.bias_backward(module, d_output)?;
        let mut d_input = self.product_backward(module.weight, input, d_output)?;
        for lora in &module.adapters {
            let d_change = self.backend().columns(d_output, lora.scale, lora.outputs.clone())?;
            let d_narrow = self.product_backward(lora.b, &self.product(lora.a, input)?, &d_change)?;
            let through_adapter = self.product_backward(lora.a, input, &d_narrow)?;
            self.backend().add(&through_adapter, 1.0, 0, &mut d_input)?;
        }
        Ok(d_input)
    }

    pub fn norm(&self, module: &Module, input: &B::Buffer) -> Result<B::Buffer> {
        self.norm_onto(module, input, None)
    }

    pub fn norm_onto(
        &self,
        module: &Module,
        input: &B::Buffer,
        residual: Option<&B::Buffer>,
    ) -> Result<B::Buffer> {
        let (gain, bias) =
            (self.parameters.weight(module.weight), module.bias.map(|bias| self.parameters.weight(bias)));
        Ok(self.backend().norm(self.architecture.norm, input, gain, bias, residual)?)
    }

    /// Adds to the module's gradients and to `d_input`.
    pub fn norm_backward(
        &mut self,
        module: &Module,
        input: &B::Buffer,
        d_output: &B::Buffer,
        d_input: &mut B::Buffer,
    ) -> Result<()> {
        self.bias_backward(module, d_output)?;
        let backend = self.backend().clone();
        let (gain, d_gain) = self.parameters.with_sum(module.weight)?;
        Ok(backend.norm_backward(self.architecture.norm, d_output, input, gain, d_input, d_gain)?)
    }

    fn product(&self, matrix: TensorId, input: &B::Buffer) -> Result<B::Buffer> {
        Ok(self.backend().linear(input, self.parameters.weight(matrix), None, None)?)
    }

    fn product_backward(
        &mut self,
        matrix: TensorId,
        input: &B::Buffer,
        d_output: &B::Buffer,
    ) -> Result<B::Buffer> {
        let backend = self.backend().clone();
        let (matrix, gradient) = self.parameters.with_gradient(matrix);
        if let Some(gradient) = gradient {
            backend.linear_weight_gradient(d_output, input, gradient)?;
        }
        Ok(backend.linear_input_gradient(d_output, matrix)?)
    }

    fn bias_backward(&mut self, module: &Module, d_output: &B::Buffer) -> Result<()> {
        let (backend, Some(bias)) = (self.backend().clone(), module.bias) else { return Ok(()) };
        if let (_, Some(sum)) = self.parameters.with_sum(bias)? {
            backend.add_row_sum(d_output, sum)?;
        }
        Ok(())
    }
}
