//! The end of a block: a projection whose result is added to the residual stream, in some families after a norm.

use pistar_kernels::Backend;

use super::linear::Linear;
use super::norm::NormModule;
use super::parameters::Parameters;
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct OutputProjection {
    pub linear: Linear,
    pub norm: Option<NormModule>,
}

pub(crate) struct OutputTape<B: Backend> {
    /// What went into the norm, if there is one.
    projected: Option<B::Buffer>,
}

impl OutputProjection {
    /// Returns `stream` with the block's output added.
    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        input: &B::Buffer,
        stream: &B::Buffer,
    ) -> Result<(B::Buffer, OutputTape<B>)> {
        let Some(norm) = &self.norm else {
            let sum = self.linear.forward(parameters, input, Some(stream))?;
            return Ok((sum, OutputTape { projected: None }));
        };
        let projected = self.linear.forward(parameters, input, None)?;
        let sum = norm.forward(parameters, &projected, Some(stream))?;
        Ok((sum, OutputTape { projected: Some(projected) }))
    }

    /// Returns the gradient of `input`.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        tape: OutputTape<B>,
        input: &B::Buffer,
        d_stream: &B::Buffer,
    ) -> Result<B::Buffer> {
        let d_projected = self.norm_backward(parameters, tape, d_stream)?;
        self.linear.backward(parameters, input, d_projected.as_ref().unwrap_or(d_stream))
    }

    /// The gradient of the projection's result, unless there is no norm, and that is `d_stream` itself.
    pub fn norm_backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        tape: OutputTape<B>,
        d_stream: &B::Buffer,
    ) -> Result<Option<B::Buffer>> {
        let (Some(norm), Some(projected)) = (&self.norm, tape.projected) else { return Ok(None) };
        let mut d_projected = parameters.backend.zeros(parameters.backend.shape(&projected))?;
        norm.backward(parameters, &projected, d_stream, &mut d_projected)?;
        Ok(Some(d_projected))
    }
}
