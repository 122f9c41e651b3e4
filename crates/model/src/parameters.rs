//! A model's weights, with their gradients and AdamW's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use pistar_kernels::{AdamW, Backend, Collectives, DType, Shard, profile};
use pistar_methods::{Purpose, RandomKey, Update};
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::Result;
use crate::blueprint::{Blueprint, TensorId};
use crate::tensor::{Tensor, TensorKind};

/// Values by their name in a checkpoint, in its layout.
pub type NamedTensors = BTreeMap<String, Vec<f32>>;

/// A tensor's values, and a type that holds them exactly.
pub(crate) type Values = (Vec<f32>, DType);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Trained,
    /// Has no gradient or optimiser, and may stay in the checkpoint's narrower type.
    Frozen,
    /// Frozen, with its adapter added into its weights.
    Merged,
}

pub(crate) enum Weight<B: Backend> {
    Frozen(Arc<B::Buffer>),
    Trained {
        buffer: B::Buffer,
        /// `None` is zero. Between steps it holds no memory, so sampling or another model can use that.
        gradient: Option<B::Buffer>,
        /// `None` until the first update. Where there are several ranks, of this one's part of the weight.
        moments: Option<[B::Buffer; 2]>,
    },
}

pub(crate) struct Parameters<B: Backend> {
    pub backend: B,
    pub blueprint: Arc<Blueprint>,
    /// Present where several ranks train the model together.
    pub collectives: Option<Arc<dyn Collectives<B>>>,
    pub weights: Vec<Weight<B>>,
    pub updates: u64,
    /// Whether gradients are by now this rank's parts of the sums over all ranks.
    are_gradients_summed: bool,
}

impl<B: Backend> Weight<B> {
    pub fn new(backend: &B, tensor: &Tensor, role: Role, (values, exact): Values) -> Result<Self> {
        let upload = |dtype| backend.upload(&values, tensor.shape, dtype);
        Ok(match role {
            Role::Frozen | Role::Merged => Self::Frozen(Arc::new(upload(exact)?)),
            Role::Trained => Self::Trained { buffer: upload(DType::F32)?, gradient: None, moments: None },
        })
    }

    fn buffer(&self) -> &B::Buffer {
        match self {
            Self::Frozen(buffer) => buffer,
            Self::Trained { buffer, .. } => buffer,
        }
    }

    fn gradient(&self) -> Option<&B::Buffer> {
        if let Self::Trained { gradient, .. } = self { gradient.as_ref() } else { None }
    }
}

impl<B: Backend> Parameters<B> {
    pub fn new(
        backend: &B,
        blueprint: Blueprint,
        weight: impl Fn(TensorId, &Tensor, &Blueprint) -> Result<Weight<B>>,
    ) -> Result<Self> {
        let _timer = profile::phase("load");
        let weights =
            blueprint.each().map(|(id, tensor)| weight(id, tensor, &blueprint)).collect::<Result<_>>()?;
        let (backend, blueprint) = (backend.clone(), Arc::new(blueprint));
        Ok(Self { backend, blueprint, collectives: None, weights, updates: 0, are_gradients_summed: false })
    }

    /// A model that shares no weight with another.
    pub fn from_values(
        backend: &B,
        blueprint: Blueprint,
        role: Role,
        values: impl Fn(TensorId, &Tensor) -> Result<Values>,
    ) -> Result<Self> {
        Self::new(backend, blueprint, |id, tensor, blueprint| {
            Weight::new(backend, tensor, blueprint.role_of(id, role), values(id, tensor)?)
        })
    }

    pub fn weight(&self, id: TensorId) -> &B::Buffer {
        self.weights[id.0].buffer()
    }

    pub fn values(&self, id: TensorId) -> Result<Values> {
        Ok((self.backend.download(self.weight(id))?, self.backend.dtype(self.weight(id))))
    }

    pub fn is_frozen(&self) -> bool {
        self.weights.iter().all(|weight| matches!(weight, Weight::Frozen(_)))
    }

    /// A weight, and its gradient unless it is frozen.
    pub fn with_gradient(&mut self, id: TensorId) -> (&B::Buffer, Option<&mut Option<B::Buffer>>) {
        match &mut self.weights[id.0] {
            Weight::Frozen(buffer) => (buffer, None),
            Weight::Trained { buffer, gradient, .. } => (buffer, Some(gradient)),
        }
    }

    /// The same, with the gradient as a buffer that can be added to.
    pub fn with_sum(&mut self, id: TensorId) -> Result<(&B::Buffer, Option<&mut B::Buffer>)> {
        if let Weight::Trained { buffer, gradient: gradient @ None, .. } = &mut self.weights[id.0] {
            *gradient = Some(self.backend.zeros(self.backend.shape(buffer))?);
        }
        let (weight, gradient) = self.with_gradient(id);
        Ok((weight, gradient.and_then(Option::as_mut)))
    }

    pub fn shard(&self) -> Shard {
        self.collectives.as_ref().map_or(Shard::WHOLE, |collectives| collectives.shard())
    }

    /// A rank that had no rows still takes part, with zeros.
    fn sum_gradients(&mut self) -> Result<()> {
        let Some(collectives) = self.collectives.as_ref().filter(|_| !self.are_gradients_summed) else {
            return Ok(());
        };
        for (weight, tensor) in self.weights.iter_mut().zip(&self.blueprint.tensors) {
            let Weight::Trained { gradient, .. } = weight else { continue };
            let own = gradient.take().map_or_else(|| self.backend.zeros(tensor.shape), Ok)?;
            *gradient = Some(collectives.sum_parts(&self.backend, &own)?);
        }
        self.are_gradients_summed = true;
        Ok(())
    }

    pub fn gradient_norm(&mut self) -> Result<f64> {
        let _timer = profile::phase("optimiser");
        self.sum_gradients()?;
        let gradients: Vec<&B::Buffer> = self.weights.iter().filter_map(Weight::gradient).collect();
        Ok(self.backend.sum_of_squares(&gradients)?.sqrt())
    }

    /// Biases and norms' gains don't decay, as in transformers' trainer.
    pub fn step(&mut self, update: Update) -> Result<()> {
        let _timer = profile::phase("optimiser");
        self.sum_gradients()?;
        (self.updates, self.are_gradients_summed) = (self.updates + 1, false);
        let shard = self.shard();
        for (weight, tensor) in self.weights.iter_mut().zip(&self.blueprint.tensors) {
            let Weight::Trained { buffer, gradient, moments } = weight else { continue };
            let zeros = || self.backend.zeros(shard.part_shape(tensor.shape));
            let moments = match moments {
                Some(moments) => moments,
                None => moments.insert([zeros()?, zeros()?]),
            };
            let adamw = AdamW {
                learning_rate: update.learning_rate,
                weight_decay: if tensor.kind.is_matrix() { update.weight_decay } else { 0.0 },
                gradient_scale: update.gradient_scale,
                betas: [Update::BETA1, Update::BETA2],
                epsilon: Update::EPSILON,
                step: self.updates,
            };
            let gradient = gradient.take().map_or_else(zeros, Ok)?;
            match &self.collectives {
                None => self.backend.adamw(adamw, &gradient, moments, buffer)?,
                Some(collectives) => {
                    let mut part = collectives.own_part(&self.backend, buffer)?;
                    self.backend.adamw(adamw, &gradient, moments, &mut part)?;
                    collectives.join_parts(&self.backend, &part, buffer)?;
                }
            }
        }
        Ok(())
    }

    pub fn discard_gradient(&mut self) {
        self.are_gradients_summed = false;
        for weight in &mut self.weights {
            if let Weight::Trained { gradient, .. } = weight {
                *gradient = None;
            }
        }
    }

    pub fn named_weights(&self) -> Result<NamedTensors> {
        self.named(|weight| Some(weight.buffer()))
    }

    /// Without the tensors that no gradient has reached.
    pub fn named_gradients(&self) -> Result<NamedTensors> {
        self.named(Weight::gradient)
    }

    fn named(&self, buffer_of: impl Fn(&Weight<B>) -> Option<&B::Buffer>) -> Result<NamedTensors> {
        let mut named = NamedTensors::new();
        for (id, tensor) in self.blueprint.each() {
            if let Some(buffer) = buffer_of(&self.weights[id.0]) {
                named.extend(
                    tensor.parts.iter().map(|part| part.name.clone()).zip(self.stored_parts(id, buffer)?),
                );
            }
        }
        Ok(named)
    }

    /// A buffer of a tensor's shape, cut and turned into the checkpoint's tensors.
    pub fn stored_parts(&self, id: TensorId, buffer: &B::Buffer) -> Result<Vec<Vec<f32>>> {
        Ok(self.blueprint.tensors[id.0].stored_parts(self.backend.download(buffer)?))
    }
}

/// A new tensor's values. A matrix's are normal with standard deviation `spread`, and an adapter's are
/// PEFT's, with which it changes nothing until it is trained.
pub(crate) fn initial_values(id: TensorId, tensor: &Tensor, spread: f32, seed: u64) -> Vec<f32> {
    let mut random = RandomKey::new(seed, Purpose::Initialisation).at_index(id.0).generator();
    let value = |_| match tensor.kind {
        TensorKind::Matrix | TensorKind::TransposedMatrix => spread * random.sample::<f32, _>(StandardNormal),
        TensorKind::LoraA => random.random_range(-1.0..1.0) / (tensor.shape.columns as f32).sqrt(),
        TensorKind::Gain => 1.0,
        TensorKind::Bias | TensorKind::LoraB => 0.0,
    };
    (0..tensor.shape.elements()).map(value).collect()
}
