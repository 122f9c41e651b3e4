//! All of a model's tensors, in order.

use std::ops::{Index, IndexMut};

use super::adapter::Adapter;
use super::tensor::Tensor;

/// A tensor's place in its model's list. It keys the tensor's random initialisation, so the order in which
/// tensors are added must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TensorId(pub usize);

#[derive(Clone, Debug)]
pub(crate) struct TensorList {
    tensors: Vec<Tensor>,
    pub adapter: Option<Adapter>,
}

impl TensorList {
    pub fn new(adapter: Option<Adapter>) -> Self {
        Self { tensors: Vec::new(), adapter }
    }

    pub fn add(&mut self, tensor: Tensor) -> TensorId {
        self.tensors.push(tensor);
        TensorId(self.tensors.len() - 1)
    }

    /// The id that the next tensor will get.
    pub fn next_id(&self) -> TensorId {
        TensorId(self.tensors.len())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors.iter()
    }

    pub fn with_ids(&self) -> impl Iterator<Item = (TensorId, &Tensor)> {
        self.tensors.iter().enumerate().map(|(index, tensor)| (TensorId(index), tensor))
    }

    /// With an adapter, only the adapter's tensors are saved.
    pub fn is_saved(&self, id: TensorId) -> bool {
        self.adapter.is_none() || self[id].in_adapter
    }

    pub fn is_trainable(&self, id: TensorId) -> bool {
        self.is_saved(id) && !self[id].is_frozen
    }

    pub fn freeze_before(&mut self, first_trained: TensorId) {
        for tensor in &mut self.tensors[..first_trained.0] {
            tensor.is_frozen = true;
        }
    }

    /// Hands the adapter the tensors that it replaces, under the names that it has for them.
    pub fn apply_replacements(&mut self) {
        let Some(adapter) = &self.adapter else { return };
        for tensor in &mut self.tensors {
            for part in &mut tensor.parts {
                if let Some(replacement) = adapter.replacements.get(&part.name) {
                    part.name.clone_from(&replacement.stored_name);
                    tensor.in_adapter = true;
                    tensor.is_frozen = !replacement.is_trained;
                }
            }
        }
    }

    pub fn parameter_count(&self) -> usize {
        self.iter().map(|tensor| tensor.shape.elements()).sum()
    }
}

impl Index<TensorId> for TensorList {
    type Output = Tensor;

    fn index(&self, id: TensorId) -> &Tensor {
        &self.tensors[id.0]
    }
}

impl IndexMut<TensorId> for TensorList {
    fn index_mut(&mut self, id: TensorId) -> &mut Tensor {
        &mut self.tensors[id.0]
    }
}
