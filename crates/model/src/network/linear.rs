//! A linear module with its LoRA adapters, forward and backward.

use std::ops::Range;

use pistar_kernels::Backend;

use super::buffers::scaled_factor;
use super::parameters::Parameters;
use crate::describe::architecture::Architecture;
use crate::describe::names::Storage;
use crate::describe::tensor::{Order, Stack, Tensor, TensorKind};
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct Linear {
    pub weight: TensorId,
    pub bias: Option<TensorId>,
    /// One for each adapted part of the weight.
    adapters: Vec<LowRank>,
}

/// Adds `scale · B·A · input` to some of a module's outputs.
#[derive(Clone, Debug)]
pub(super) struct LowRank {
    pub a: TensorId,
    pub b: TensorId,
    pub scale: f32,
    outputs: Range<usize>,
}

impl Linear {
    /// Adds to `tensors` the weight, the bias if there is one, and A and B for each adapted module of `stack`.
    pub fn new(
        architecture: &Architecture,
        tensors: &mut TensorList,
        stack: &Stack,
        inputs: usize,
        has_bias: bool,
    ) -> Self {
        let mut weight = Tensor { is_projection: true, ..Tensor::new(TensorKind::Matrix, stack, inputs) };
        if architecture.names.storage == Storage::Transposed {
            weight = weight.stored_transposed();
        }
        let weight = tensors.add(weight);
        let bias = has_bias.then(|| tensors.add(Tensor::new(TensorKind::Bias, stack, 1)));

        let mut adapters = Vec::new();
        let mut first = 0;
        for (module, outputs) in stack {
            if let Some(adapter) = &tensors.adapter
                && adapter.modules.contains(module)
            {
                let scale = adapter.scale;
                let [a, b] = Tensor::low_rank(module, inputs, *outputs, adapter.rank);
                let a = tensors.add(a);
                let b = tensors.add(b);
                adapters.push(LowRank { a, b, scale, outputs: first..first + outputs });
            }
            first += outputs;
        }
        Self { weight, bias, adapters }
    }

    /// A module that has no bias and no adapter.
    pub fn from_matrix(weight: TensorId) -> Self {
        Self { weight, bias: None, adapters: Vec::new() }
    }

    /// A matrix that transformers holds as a bare parameter.
    pub fn of_parameter(tensors: &mut TensorList, weight: TensorId) -> Self {
        Self { weight, bias: None, adapters: Vec::from_iter(LowRank::of_parameter(tensors, weight)) }
    }

    /// Says how checkpoints order the outputs of the first module in the stack.
    pub fn set_order_of_first_module(&self, tensors: &mut TensorList, order: Order) {
        let adapter =
            self.adapters.iter().filter(|adapter| adapter.outputs.start == 0).map(|adapter| adapter.b);
        for id in adapter.chain([self.weight]).chain(self.bias) {
            tensors[id].parts[0].order = order;
        }
    }

    /// The module's output, with `residual` added if there is one.
    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        input: &B::Buffer,
        residual: Option<&B::Buffer>,
    ) -> Result<B::Buffer> {
        let backend = &parameters.backend;
        let bias = self.bias.map(|bias| parameters.weight(bias));
        let mut output = backend.linear(input, parameters.weight(self.weight), bias, residual)?;
        for adapter in &self.adapters {
            let narrow = adapter.narrow(parameters, input)?;
            backend.add_linear(&narrow, parameters.weight(adapter.b), adapter.outputs.start, &mut output)?;
        }
        Ok(output)
    }

    /// Adds to the module's gradients, and returns the input's.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        input: &B::Buffer,
        d_output: &B::Buffer,
    ) -> Result<B::Buffer> {
        let (d_input, d_narrows) = self.input_gradient(parameters, d_output)?;
        self.add_to_gradients(parameters, input, d_output, &d_narrows)?;
        Ok(d_input)
    }

    /// The first half of `backward`, which needs no input. It also gives the gradient of each adapter's `A · input`.
    pub fn input_gradient<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        d_output: &B::Buffer,
    ) -> Result<(B::Buffer, Vec<B::Buffer>)> {
        let backend = &parameters.backend;
        let mut d_input = backend.linear_input_gradient(d_output, parameters.weight(self.weight))?;
        let mut d_narrows = Vec::new();
        for adapter in &self.adapters {
            let b = parameters.weight(adapter.b);
            let d_narrow = adapter
                .scaled(backend, &backend.columns_input_gradient(d_output, adapter.outputs.clone(), b)?)?;
            backend.add_input_gradient(&d_narrow, parameters.weight(adapter.a), &mut d_input)?;
            d_narrows.push(d_narrow);
        }
        Ok((d_input, d_narrows))
    }

    /// The second half.
    pub fn add_to_gradients<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        input: &B::Buffer,
        d_output: &B::Buffer,
        d_narrows: &[B::Buffer],
    ) -> Result<()> {
        let backend = parameters.backend.clone();
        if let Some(bias) = self.bias {
            parameters.add_to_bias_gradient(bias, d_output)?;
        }
        if let (_, Some(d_weight)) = parameters.with_gradient(self.weight) {
            backend.linear_weight_gradient(d_output, input, d_weight)?;
        }
        for (adapter, d_narrow) in self.adapters.iter().zip(d_narrows) {
            let narrow = adapter.narrow(parameters, input)?;
            if let (_, Some(d_a)) = parameters.with_gradient(adapter.a) {
                backend.linear_weight_gradient(d_narrow, input, d_a)?;
            }
            if let (_, Some(d_b)) = parameters.with_gradient(adapter.b) {
                backend.columns_weight_gradient(d_output, adapter.outputs.clone(), &narrow, d_b)?;
            }
        }
        Ok(())
    }
}

impl LowRank {
    /// Adds A and B to `tensors`, if the adapter changes this bare parameter.
    pub fn of_parameter(tensors: &mut TensorList, weight: TensorId) -> Option<Self> {
        let adapter = tensors.adapter.as_ref()?;
        let own = adapter.parameters.get(&tensors[weight].parameter.as_ref()?.full_name())?;
        let scale = adapter.scale;
        let [a, b] = tensors[weight].low_rank_of_parameter(&own.module, own.rank);
        Some(Self { a: tensors.add(a), b: tensors.add(b), scale, outputs: 0..tensors[weight].shape.rows })
    }

    /// `scale · A · input`. The scale goes here, where there are the fewest values.
    fn narrow<B: Backend>(&self, parameters: &Parameters<B>, input: &B::Buffer) -> Result<B::Buffer> {
        let backend = &parameters.backend;
        self.scaled(backend, &backend.linear(input, parameters.weight(self.a), None, None)?)
    }

    fn scaled<B: Backend>(&self, backend: &B, narrow: &B::Buffer) -> Result<B::Buffer> {
        scaled_factor(backend, narrow, self.scale)
    }
}
