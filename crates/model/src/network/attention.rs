//! Attention as a layer's mixer, forward and backward: from the normed stream to the heads' outputs.

use std::collections::btree_map::Entry;
use std::ops::Range;

use pistar_kernels::{Backend, Heads, Nonlinearity, Rotation};

use super::buffers::{joined, part, scaled_copy};
use super::gate::Gate;
use super::input::{Backward, Forward, Input};
use super::norm::PreNorm;
use super::parameters::Parameters;
use super::qkv::Qkv;
use crate::describe::architecture::Architecture;
use crate::describe::layer_kind::{AttentionKind, KeySource};
use crate::describe::tensor_list::TensorList;
use crate::error::Result;

const OUTPUT_GATE: Gate = Gate(Nonlinearity::Sigmoid);

#[derive(Clone, Debug)]
pub(crate) struct Attention {
    pub kind: AttentionKind,
    pub qkv: Qkv,
    layer: usize,
    /// Whether later layers use its keys and values.
    shares_keys: bool,
}

pub(crate) struct AttentionTape<B: Backend> {
    /// What the projection gave, unless that became `qkv` in place.
    projected: Option<B::Buffer>,
    qkv: B::Buffer,
    /// The heads' outputs before their gates, if they have any.
    ungated: Option<B::Buffer>,
}

impl Attention {
    pub fn new(
        architecture: &Architecture,
        tensors: &mut TensorList,
        layer: usize,
        kind: &AttentionKind,
    ) -> Self {
        let qkv = Qkv::new(architecture, tensors, &architecture.names.layer(layer), kind);
        Self { kind: kind.clone(), qkv, layer, shares_keys: architecture.shares_keys_of(layer) }
    }

    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        normed: PreNorm<B>,
        pass: &mut Forward<B>,
    ) -> Result<(B::Buffer, AttentionTape<B>)> {
        let backend = &parameters.backend;
        let (mut qkv, projected) = self.qkv.forward(parameters, &normed.compute(parameters)?)?;
        self.rotate(backend, pass.input, Rotation::Forward, &mut qkv)?;
        if let KeySource::Layer(source) = self.kind.keys {
            qkv = joined(backend, &[&qkv, &pass.side.keys_and_values[&source]])?;
        }
        if self.shares_keys {
            pass.side.keys_and_values.insert(self.layer, part(backend, &qkv, self.key_and_value_columns())?);
        }
        let attended = pass.mixing.attend(self.layer, &self.kind, &qkv)?;
        let Some(gates) = self.qkv.gates(backend, projected.as_ref())? else {
            return Ok((attended, AttentionTape { projected, qkv, ungated: None }));
        };
        let gated = OUTPUT_GATE.forward(backend, [&gates, &attended])?;
        Ok((gated, AttentionTape { projected, qkv, ungated: Some(attended) }))
    }

    /// Returns the gradient of the normed input.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        tape: AttentionTape<B>,
        normed: PreNorm<B>,
        pass: &mut Backward<B>,
        (mixed, mut d_attended): (&B::Buffer, B::Buffer),
    ) -> Result<B::Buffer> {
        let backend = &parameters.backend.clone();
        let heads = self.kind.heads;
        let attended = tape.ungated.as_ref().unwrap_or(mixed);
        let mut d_gates = None;
        if let Some(gates) = self.qkv.gates(backend, tape.projected.as_ref())? {
            let [of_gates, of_attended] = OUTPUT_GATE.backward(backend, [&gates, attended], d_attended)?;
            d_gates = Some(of_gates);
            d_attended = of_attended;
        }
        let tree = pass.paths.tree(self.kind.reach);
        let mut d_qkv = backend.attention_backward(heads, tree, &d_attended, &tape.qkv, attended)?;

        if let Some(d_shared) = pass.d_side.keys_and_values.remove(&self.layer) {
            backend.add(&d_shared, 1.0, heads.query_width(), &mut d_qkv)?;
        }
        if let KeySource::Layer(source) = self.kind.keys {
            let d_shared = part(backend, &d_qkv, self.key_and_value_columns())?;
            match pass.d_side.keys_and_values.entry(source) {
                Entry::Occupied(sum) => backend.add(&d_shared, 1.0, 0, sum.into_mut())?,
                Entry::Vacant(place) => drop(place.insert(scaled_copy(backend, &d_shared, 1.0)?)),
            }
            d_qkv = part(backend, &d_qkv, 0..heads.query_width())?;
        }
        self.rotate(backend, pass.input, Rotation::Backward, &mut d_qkv)?;
        let d_projected = self.qkv.norms_backward(parameters, tape.projected, d_qkv, d_gates)?;
        let normed = normed.compute(parameters)?;
        self.qkv.projection.backward(parameters, &normed, &d_projected)
    }

    /// Rotates what the layer itself has made.
    fn rotate<B: Backend>(
        &self,
        backend: &B,
        input: &Input<B>,
        way: Rotation,
        qkv: &mut B::Buffer,
    ) -> Result<()> {
        let Some(rotary) = &self.kind.rotary else { return Ok(()) };
        let key_value = if self.kind.has_own_keys() { self.kind.heads.key_value } else { 0 };
        Ok(backend.rotate(Heads { key_value, ..self.kind.heads }, input.angles(rotary), way, qkv)?)
    }

    fn key_and_value_columns(&self) -> Range<usize> {
        self.kind.heads.query_width()..self.kind.heads.width()
    }
}
