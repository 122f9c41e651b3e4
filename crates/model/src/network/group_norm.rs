//! An RMS norm of each run of so many columns, forward and backward.

use pistar_kernels::{Backend, DType, Heads, Norm, Shape};

use super::parameters::Parameters;
use crate::describe::tensor::{Tensor, TensorKind};
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

#[derive(Clone, Copy, Debug)]
pub(crate) struct GroupNorm {
    norm: Norm,
    size: usize,
    gain: Gain,
}

#[derive(Clone, Copy, Debug)]
enum Gain {
    Learnt(TensorId),
    Fixed(f32),
}

impl GroupNorm {
    pub fn learnt(tensors: &mut TensorList, module: String, norm: Norm, size: usize) -> Self {
        Self {
            norm,
            size,
            gain: Gain::Learnt(tensors.add(Tensor::new(TensorKind::Gain, &[(module, size)], 1))),
        }
    }

    pub fn fixed(norm: Norm, size: usize, gain: f32) -> Self {
        Self { norm, size, gain: Gain::Fixed(gain) }
    }

    pub fn forward<B: Backend>(self, parameters: &Parameters<B>, input: &B::Buffer) -> Result<B::Buffer> {
        let backend = &parameters.backend;
        let gains = match self.gain {
            Gain::Learnt(gains) => parameters.weight(gains),
            Gain::Fixed(gain) => &self.filled(backend, gain)?,
        };
        Ok(backend.norm_heads(self.norm, self.groups(backend, input), input, gains)?)
    }

    /// From the output's gradient to the input's.
    pub fn backward<B: Backend>(
        self,
        parameters: &mut Parameters<B>,
        input: &B::Buffer,
        mut gradient: B::Buffer,
    ) -> Result<B::Buffer> {
        let backend = parameters.backend.clone();
        let (gains, d_gains) = match self.gain {
            Gain::Learnt(gains) => parameters.with_gradient_buffer(gains)?,
            Gain::Fixed(gain) => (&self.filled(&backend, gain)?, None),
        };
        backend.norm_heads_backward(
            self.norm,
            self.groups(&backend, input),
            input,
            gains,
            &mut gradient,
            d_gains,
        )?;
        Ok(gradient)
    }

    fn groups<B: Backend>(self, backend: &B, input: &B::Buffer) -> Heads {
        Heads { query: backend.shape(input).columns / self.size, key_value: 0, size: self.size }
    }

    fn filled<B: Backend>(self, backend: &B, gain: f32) -> Result<B::Buffer> {
        Ok(backend.upload(&vec![gain; self.size], Shape::new(1, self.size), DType::F32)?)
    }
}
