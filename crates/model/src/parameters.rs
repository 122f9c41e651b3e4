//! A model's weights, with their gradients and AdamW's state.

use std::collections::BTreeMap;

use pistar_kernels::{AdamW, Backend, DType, profile};
use pistar_methods::{Purpose, RandomKey, Update};
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::blueprint::{Blueprint, Tensor, TensorId, TensorKind, transposed};
use crate::{Error, Result};

/// Values by their name in a checkpoint, in its layout.
pub type NamedTensors = BTreeMap<String, Vec<f32>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Trained,
    /// Has no gradient or optimiser, and may stay in the checkpoint's narrower type.
    Frozen,
}

pub(crate) struct Parameters<B: Backend> {
    pub backend: B,
    pub blueprint: Blueprint,
    role: Role,
    weights: Vec<B::Buffer>,
    /// `None` is zero. Between steps they hold no memory, so sampling or another model can use it.
    gradients: Vec<Option<B::Buffer>>,
    /// Empty until the first update.
    moments: Vec<[B::Buffer; 2]>,
    updates: u64,
}

/// What a backward pass needs of one tensor.
pub(crate) struct Trainable<'a, B: Backend> {
    pub backend: &'a B,
    pub weight: &'a B::Buffer,
    pub gradient: &'a mut Option<B::Buffer>,
}

impl<'a, B: Backend> Trainable<'a, B> {
    /// The gradient, as a buffer that can be added to.
    pub fn sum(self) -> Result<&'a mut B::Buffer> {
        Ok(match self.gradient {
            Some(sum) => sum,
            none => none.insert(self.backend.zeros(self.backend.shape(self.weight))?),
        })
    }
}

impl<B: Backend> Parameters<B> {
    /// `source` gives each tensor's values, and a type that holds them exactly.
    pub fn new(
        backend: &B,
        blueprint: Blueprint,
        role: Role,
        mut source: impl FnMut(TensorId, &Tensor) -> Result<(Vec<f32>, DType)>,
    ) -> Result<Self> {
        let _timer = profile::phase("load");
        let mut weights = Vec::with_capacity(blueprint.tensors.len());
        for (id, tensor) in blueprint.tensors.iter().enumerate() {
            let (values, exact) = source(TensorId(id), tensor)?;
            weights.push(backend.upload(
                &values,
                tensor.shape,
                if role == Role::Frozen { exact } else { DType::F32 },
            )?);
        }
        let gradients = weights.iter().map(|_| None).collect();
        Ok(Self {
            backend: backend.clone(),
            blueprint,
            role,
            weights,
            gradients,
            moments: Vec::new(),
            updates: 0,
        })
    }

    pub fn weight(&self, id: TensorId) -> &B::Buffer {
        &self.weights[id.0]
    }

    /// A weight as `new` takes it.
    pub fn values(&self, id: TensorId) -> Result<(Vec<f32>, DType)> {
        Ok((self.backend.download(self.weight(id))?, self.backend.dtype(self.weight(id))))
    }

    pub fn trainable(&mut self, id: TensorId) -> Result<Trainable<'_, B>> {
        match self.role {
            Role::Frozen => Err(Error::Frozen),
            Role::Trained => Ok(Trainable {
                backend: &self.backend,
                weight: &self.weights[id.0],
                gradient: &mut self.gradients[id.0],
            }),
        }
    }

    pub fn gradient_norm(&self) -> Result<f64> {
        let _timer = profile::phase("optimiser");
        let gradients: Vec<&B::Buffer> = self.gradients.iter().flatten().collect();
        Ok(self.backend.sum_of_squares(&gradients)?.sqrt())
    }

    /// Biases and norms' gains don't decay, as in transformers' trainer.
    pub fn step(&mut self, update: Update) -> Result<()> {
        let _timer = profile::phase("optimiser");
        self.updates += 1;
        for id in 0..self.weights.len() {
            self.trainable(TensorId(id))?.sum()?;
            let tensor = &self.blueprint.tensors[id];
            if id == self.moments.len() {
                self.moments.push([self.backend.zeros(tensor.shape)?, self.backend.zeros(tensor.shape)?]);
            }
            let adamw = AdamW {
                learning_rate: update.learning_rate,
                weight_decay: if tensor.kind.is_matrix() { update.weight_decay } else { 0.0 },
                gradient_scale: update.gradient_scale,
                betas: [Update::BETA1, Update::BETA2],
                epsilon: Update::EPSILON,
                step: self.updates,
            };
            if let Some(gradient) = self.gradients[id].take() {
                self.backend.adamw(adamw, &gradient, &mut self.moments[id], &mut self.weights[id])?;
            }
        }
        Ok(())
    }

    pub fn discard_gradient(&mut self) {
        self.gradients.fill_with(|| None);
    }

    pub fn named_weights(&self) -> Result<NamedTensors> {
        self.named(self.weights.iter().map(Some))
    }

    /// Without the tensors that no gradient has reached.
    pub fn named_gradients(&self) -> Result<NamedTensors> {
        self.named(self.gradients.iter().map(Option::as_ref))
    }

    fn named<'a>(&self, buffers: impl Iterator<Item = Option<&'a B::Buffer>>) -> Result<NamedTensors> {
        let mut named = NamedTensors::new();
        for (id, buffer) in buffers.enumerate().filter_map(|(id, buffer)| Some((id, buffer?))) {
            let names = self.blueprint.tensors[id].parts.iter().map(|part| part.name.clone());
            named.extend(names.zip(self.stored_parts(TensorId(id), buffer)?));
        }
        Ok(named)
    }

    /// A buffer of a tensor's shape, cut and turned into the checkpoint's tensors.
    pub fn stored_parts(&self, id: TensorId, buffer: &B::Buffer) -> Result<Vec<Vec<f32>>> {
        let tensor = &self.blueprint.tensors[id.0];
        let mut rest = self.backend.download(buffer)?;
        let parts = tensor.parts.iter().map(|part| {
            let later = rest.split_off(part.elements());
            let values = std::mem::replace(&mut rest, later);
            if tensor.kind == TensorKind::TransposedMatrix {
                transposed(&values, tensor.shape.columns)
            } else {
                values
            }
        });
        Ok(parts.collect())
    }
}

/// A new tensor's values: normal with standard deviation `spread` for a matrix, and neutral for the rest.
pub(crate) fn initial_values(id: TensorId, tensor: &Tensor, spread: f32, seed: u64) -> Vec<f32> {
    let mut random = RandomKey::new(seed, Purpose::Initialisation).at_index(id.0).generator();
    let value = |_| match tensor.kind {
        TensorKind::Matrix | TensorKind::TransposedMatrix => spread * random.sample::<f32, _>(StandardNormal),
        TensorKind::Gain => 1.0,
        TensorKind::Bias => 0.0,
    };
    (0..tensor.shape.elements()).map(value).collect()
}
