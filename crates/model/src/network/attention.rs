//! Attention as a layer's mixer, forward and backward: from the normed stream to the heads' outputs.

use pistar_kernels::{Backend, Heads, Norm, Rotation};

use super::linear::Linear;
use super::norm::PreNorm;
use super::parameters::Parameters;
use crate::describe::architecture::Architecture;
use crate::describe::names::Storage;
use crate::describe::tensor::{Tensor, TensorKind, stack};
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct Attention {
    pub heads: Heads,
    pub qkv: Linear,
    head_norms: Option<HeadNorms>,
}

/// The norm of each query and of each key.
#[derive(Clone, Copy, Debug)]
struct HeadNorms {
    norm: Norm,
    /// The queries' gains, then the keys'.
    gains: TensorId,
}

pub(crate) struct AttentionTape<B: Backend> {
    /// What went into the heads' norms, if there are any.
    unnormed_qkv: Option<B::Buffer>,
    qkv: B::Buffer,
}

impl Attention {
    /// `layer` is the layer's name in a checkpoint.
    pub fn new(architecture: &Architecture, tensors: &mut TensorList, layer: &str) -> Self {
        let Architecture { names, heads, hidden, biases, norm, .. } = *architecture;
        let widths = [heads.query_width(), heads.key_width(), heads.key_width()];
        let qkv = Linear::new(architecture, tensors, &stack(layer, names.qkv, &widths), hidden, biases.qkv);
        if names.storage == Storage::QkvByHead {
            for id in qkv.tensors_by_output() {
                tensors[id].interleaved_heads = Some(heads.query);
            }
        }
        let head_norms = names.head_norms.map(|modules| {
            let gains = Tensor::new(TensorKind::Gain, &stack(layer, &modules, &[heads.size; 2]), 1);
            HeadNorms { norm, gains: tensors.add(gains) }
        });
        Self { heads, qkv, head_norms }
    }

    /// `attend` takes the queries, keys and values to the heads' outputs, over a prefix tree or a cache.
    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        input: PreNorm<B>,
        angles: Option<&B::Buffer>,
        attend: impl FnOnce(&B::Buffer) -> Result<B::Buffer>,
    ) -> Result<(B::Buffer, AttentionTape<B>)> {
        let backend = &parameters.backend;
        let mut qkv = self.qkv.forward(parameters, &input.compute(parameters)?, None)?;
        let mut unnormed_qkv = None;
        if let Some(HeadNorms { norm, gains }) = self.head_norms {
            let normed = backend.norm_heads(norm, self.heads, &qkv, parameters.weight(gains))?;
            unnormed_qkv = Some(std::mem::replace(&mut qkv, normed));
        }
        if let Some(angles) = angles {
            backend.rotate(self.heads, angles, Rotation::Forward, &mut qkv)?;
        }
        let attended = attend(&qkv)?;
        Ok((attended, AttentionTape { unnormed_qkv, qkv }))
    }

    /// Returns the gradient of the normed input.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        tape: AttentionTape<B>,
        input: PreNorm<B>,
        angles: Option<&B::Buffer>,
        tree: &B::Tree,
        [attended, d_attended]: [&B::Buffer; 2],
    ) -> Result<B::Buffer> {
        let backend = parameters.backend.clone();
        let mut d_qkv = backend.attention_backward(self.heads, tree, d_attended, &tape.qkv, attended)?;
        if let Some(angles) = angles {
            backend.rotate(self.heads, angles, Rotation::Backward, &mut d_qkv)?;
        }
        if let Some(HeadNorms { norm, gains }) = self.head_norms
            && let Some(unnormed_qkv) = tape.unnormed_qkv
        {
            let (gains, d_gains) = parameters.with_gradient_buffer(gains)?;
            backend.norm_heads_backward(norm, self.heads, &unnormed_qkv, gains, &mut d_qkv, d_gains)?;
        }
        let normed = input.compute(parameters)?;
        self.qkv.backward(parameters, &normed, &d_qkv)
    }
}
