//! `function(gate) · values`, where the two come from different places.

use pistar_kernels::{Activation, Backend, Nonlinearity};

use super::buffers::{halves, joined};
use crate::error::Result;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Gate(pub Nonlinearity);

impl Gate {
    pub fn forward<B: Backend>(self, backend: &B, gate_and_values: [&B::Buffer; 2]) -> Result<B::Buffer> {
        Ok(backend.activate(self.activation(), &joined(backend, &gate_and_values)?)?)
    }

    /// The gradients of the gate and of the values.
    pub fn backward<B: Backend>(
        self,
        backend: &B,
        gate_and_values: [&B::Buffer; 2],
        mut d_output: B::Buffer,
    ) -> Result<[B::Buffer; 2]> {
        let mut both = joined(backend, &gate_and_values)?;
        backend.activate_backward(self.activation(), &mut d_output, &mut both)?;
        halves(backend, &both)
    }

    fn activation(self) -> Activation {
        Activation { function: self.0, gated: true }
    }
}
