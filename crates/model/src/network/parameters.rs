//! A model's weights, with their gradients and AdamW's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use pistar_kernels::{AdamW, Backend, Collectives, DType, Shard, profile};
use pistar_methods::{Purpose, RandomKey, Update};
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::describe::tensor::{Tensor, TensorKind};
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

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

impl Role {
    /// The role of one tensor in a model that has this role.
    pub(crate) fn of_tensor(self, tensors: &TensorList, id: TensorId) -> Self {
        if tensors.is_trainable(id) { self } else { Self::Frozen }
    }
}

pub(crate) enum Weight<B: Backend> {
    Frozen(Arc<B::Buffer>),
    Trained {
        buffer: B::Buffer,
        /// `None` is zero. Between steps it holds no memory, so sampling or another model can use that.
        gradient: Option<B::Buffer>,
        /// `None` until the first update. With several ranks, they cover only this rank's part of the weight.
        moments: Option<[B::Buffer; 2]>,
    },
}

pub(crate) struct Parameters<B: Backend> {
    pub backend: B,
    pub tensors: Arc<TensorList>,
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
        tensors: &Arc<TensorList>,
        weight: impl Fn(TensorId, &Tensor) -> Result<Weight<B>>,
    ) -> Result<Self> {
        let _timer = profile::phase("load");
        let weights = tensors.with_ids().map(|(id, tensor)| weight(id, tensor)).collect::<Result<_>>()?;
        Ok(Self {
            backend: backend.clone(),
            tensors: Arc::clone(tensors),
            collectives: None,
            weights,
            updates: 0,
            are_gradients_summed: false,
        })
    }

    /// A model that shares no weight with another.
    pub fn from_values(
        backend: &B,
        tensors: &Arc<TensorList>,
        role: Role,
        values: impl Fn(TensorId, &Tensor) -> Result<Values>,
    ) -> Result<Self> {
        Self::new(backend, tensors, |id, tensor| {
            Weight::new(backend, tensor, role.of_tensor(tensors, id), values(id, tensor)?)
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
    pub fn with_gradient_buffer(&mut self, id: TensorId) -> Result<(&B::Buffer, Option<&mut B::Buffer>)> {
        if let Weight::Trained { buffer, gradient: gradient @ None, .. } = &mut self.weights[id.0] {
            *gradient = Some(self.backend.zeros(self.backend.shape(buffer))?);
        }
        let (weight, gradient) = self.with_gradient(id);
        Ok((weight, gradient.and_then(Option::as_mut)))
    }

    /// Adds the sum of the rows of `d_output` to a bias's gradient, unless the bias is frozen.
    pub fn add_to_bias_gradient(&mut self, bias: TensorId, d_output: &B::Buffer) -> Result<()> {
        let backend = self.backend.clone();
        if let (_, Some(d_bias)) = self.with_gradient_buffer(bias)? {
            backend.add_row_sum(d_output, d_bias)?;
        }
        Ok(())
    }

    pub fn shard(&self) -> Shard {
        self.collectives.as_ref().map_or(Shard::WHOLE, |collectives| collectives.shard())
    }

    /// A rank that had no rows still takes part, with zeros.
    fn sum_gradients(&mut self) -> Result<()> {
        let Some(collectives) = &self.collectives else { return Ok(()) };
        if self.are_gradients_summed {
            return Ok(());
        }
        for (weight, tensor) in self.weights.iter_mut().zip(self.tensors.iter()) {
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
        self.updates += 1;
        self.are_gradients_summed = false;
        let shard = self.shard();
        for (weight, tensor) in self.weights.iter_mut().zip(self.tensors.iter()) {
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
                betas: update.optimizer.betas,
                epsilon: update.optimizer.epsilon,
                step: update.optimizer.step_for_bias(self.updates),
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

    /// Leaves out the tensors that no gradient has reached.
    pub fn named_gradients(&self) -> Result<NamedTensors> {
        self.named(Weight::gradient)
    }

    fn named(&self, buffer_of: impl Fn(&Weight<B>) -> Option<&B::Buffer>) -> Result<NamedTensors> {
        let mut named = NamedTensors::new();
        for (id, tensor) in self.tensors.with_ids() {
            if let Some(buffer) = buffer_of(&self.weights[id.0]) {
                let names = tensor.parts.iter().map(|part| part.name.clone());
                named.extend(names.zip(self.stored_parts(id, buffer)?));
            }
        }
        Ok(named)
    }

    /// A buffer of a tensor's shape, cut and turned into the checkpoint's tensors.
    pub fn stored_parts(&self, id: TensorId, buffer: &B::Buffer) -> Result<Vec<Vec<f32>>> {
        Ok(self.tensors[id].stored_parts(self.backend.download(buffer)?))
    }
}

/// A new tensor's values. A matrix's are drawn from a normal distribution. An adapter starts as in PEFT, so it
/// changes nothing until it is trained.
pub(crate) fn initial_values(id: TensorId, tensor: &Tensor, standard_deviation: f32, seed: u64) -> Vec<f32> {
    let mut random = RandomKey::new(seed, Purpose::Initialisation).at_index(id.0).generator();
    let value = |_| match tensor.kind {
        TensorKind::Matrix | TensorKind::TransposedMatrix => {
            standard_deviation * random.sample::<f32, _>(StandardNormal)
        }
        TensorKind::LoraA => random.random_range(-1.0..1.0) / (tensor.shape.columns as f32).sqrt(),
        TensorKind::Gain => 1.0,
        TensorKind::Bias | TensorKind::LoraB => 0.0,
    };
    (0..tensor.shape.elements()).map(value).collect()
}
