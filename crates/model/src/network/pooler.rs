//! The pooler, which lies between an encoder's first token and its classification head.

use pistar_kernels::{Backend, DType};

use super::linear::Linear;
use super::parameters::Parameters;
use crate::describe::architecture::Architecture;
use crate::describe::names::{EncoderNames, PoolerActivation};
use crate::describe::tensor_list::TensorList;
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct Pooler {
    linear: Linear,
    activation: PoolerActivation,
}

impl Pooler {
    pub fn new(architecture: &Architecture, tensors: &mut TensorList, names: &EncoderNames) -> Self {
        let stack = [(names.pooler.into(), architecture.hidden)];
        let linear = Linear::new(architecture, tensors, &stack, architecture.hidden, true);
        Self { linear, activation: names.pooler_activation }
    }

    /// The activation runs on the host: with one row for each text, it is too little work for a kernel.
    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        first_tokens: &B::Buffer,
    ) -> Result<B::Buffer> {
        let backend = &parameters.backend;
        let mut values = backend.download(&self.linear.forward(parameters, first_tokens, None)?)?;
        for value in &mut values {
            *value = match self.activation {
                PoolerActivation::Tanh => value.tanh(),
                PoolerActivation::Relu => relu(*value),
            };
        }
        Ok(backend.upload(&values, backend.shape(first_tokens), DType::F32)?)
    }
}

/// Unlike `f32::max`, this keeps a NaN.
fn relu(value: f32) -> f32 {
    if value < 0.0 { 0.0 } else { value }
}
