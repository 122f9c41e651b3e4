//! A linear module with its LoRA adapters, forward and backward.

use std::ops::Range;

use pistar_kernels::Backend;

use super::parameters::Parameters;
use crate::describe::architecture::Architecture;
use crate::describe::names::Storage;
use crate::describe::tensor::{Stack, Tensor, TensorKind};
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
struct LowRank {
    a: TensorId,
    b: TensorId,
    scale: f32,
    outputs: Range<usize>,
}

/// The gradients of what an adapter adds, and of `A · input`.
pub(crate) struct LowRankGradients<B: Backend> {
    d_change: B::Buffer,
    d_narrow: B::Buffer,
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
        let kind = match architecture.names.storage {
            Storage::Transposed => TensorKind::TransposedMatrix,
            Storage::Plain | Storage::QkvByHead => TensorKind::Matrix,
        };
        let weight = tensors.add(Tensor::new(kind, stack, inputs));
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

    /// The tensors that have a row, or a value, for each output.
    pub fn tensors_by_output(&self) -> impl Iterator<Item = TensorId> {
        self.adapters.iter().map(|adapter| adapter.b).chain([self.weight]).chain(self.bias)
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
            let change = product(parameters, adapter.b, &product(parameters, adapter.a, input)?)?;
            backend.add(&change, adapter.scale, adapter.outputs.start, &mut output)?;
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
        let (d_input, adapters) = self.input_gradient(parameters, d_output)?;
        self.add_to_gradients(parameters, input, d_output, adapters)?;
        Ok(d_input)
    }

    /// The first half of `backward`, which needs no input.
    pub fn input_gradient<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        d_output: &B::Buffer,
    ) -> Result<(B::Buffer, Vec<LowRankGradients<B>>)> {
        let backend = &parameters.backend;
        let back_through =
            |matrix, gradient: &B::Buffer| backend.linear_input_gradient(gradient, parameters.weight(matrix));
        let mut d_input = back_through(self.weight, d_output)?;
        let mut adapters = Vec::new();
        for adapter in &self.adapters {
            let d_change = backend.columns(d_output, adapter.scale, adapter.outputs.clone())?;
            let d_narrow = back_through(adapter.b, &d_change)?;
            backend.add(&back_through(adapter.a, &d_narrow)?, 1.0, 0, &mut d_input)?;
            adapters.push(LowRankGradients { d_change, d_narrow });
        }
        Ok((d_input, adapters))
    }

    /// The second half.
    pub fn add_to_gradients<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        input: &B::Buffer,
        d_output: &B::Buffer,
        adapters: Vec<LowRankGradients<B>>,
    ) -> Result<()> {
        if let Some(bias) = self.bias {
            parameters.add_to_bias_gradient(bias, d_output)?;
        }
        add_to_gradient(parameters, self.weight, input, d_output)?;
        for (adapter, LowRankGradients { d_change, d_narrow }) in self.adapters.iter().zip(adapters) {
            let narrow = product(parameters, adapter.a, input)?;
            add_to_gradient(parameters, adapter.b, &narrow, &d_change)?;
            add_to_gradient(parameters, adapter.a, input, &d_narrow)?;
        }
        Ok(())
    }
}

fn product<B: Backend>(parameters: &Parameters<B>, matrix: TensorId, input: &B::Buffer) -> Result<B::Buffer> {
    Ok(parameters.backend.linear(input, parameters.weight(matrix), None, None)?)
}

fn add_to_gradient<B: Backend>(
    parameters: &mut Parameters<B>,
    matrix: TensorId,
    input: &B::Buffer,
    d_output: &B::Buffer,
) -> Result<()> {
    let backend = parameters.backend.clone();
    if let (_, Some(gradient)) = parameters.with_gradient(matrix) {
        backend.linear_weight_gradient(d_output, input, gradient)?;
    }
    Ok(())
}
