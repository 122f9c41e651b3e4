//! A model's weights, with their gradients and AdamW's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use pistar_kernels::{Backend, Collectives, DType, Shard, profile};
use pistar_methods::{Purpose, RandomKey};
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
    Trained(Trained<B>),
}

pub(crate) struct Trained<B: Backend> {
    /// What the passes read.
    pub buffer: B::Buffer,
    /// Where ranks share a weight that they compute with in a narrower type: this rank's part of it in float32.
    /// Otherwise `buffer` is float32 itself.
    pub master_part: Option<B::Buffer>,
    /// `None` is zero. Between steps it holds no memory, so sampling or another model can use that.
    pub gradient: Option<B::Buffer>,
    /// With several ranks, `gradient` is moved here, as this rank's part of the sum over all. `None` is zero.
    pub summed_gradient: Option<B::Buffer>,
    /// `None` until the first update. With several ranks, they cover only this rank's part of the weight.
    pub moments: Option<[B::Buffer; 2]>,
}

pub(crate) struct Parameters<B: Backend> {
    pub backend: B,
    pub tensors: Arc<TensorList>,
    /// Present where several ranks train the model together.
    pub collectives: Option<Arc<dyn Collectives<B>>>,
    pub weights: Vec<Weight<B>>,
    /// The tensors that are one fixed number, on the host.
    constants: BTreeMap<usize, f32>,
    pub updates: u64,
    /// Whether every gradient has by now gone into `summed_gradient`, which is left to do for the small ones.
    pub are_gradients_summed: bool,
}

impl<B: Backend> Weight<B> {
    pub fn new(
        backend: &B,
        tensor: &Tensor,
        role: Role,
        shard: Shard,
        (values, exact): Values,
    ) -> Result<Self> {
        Ok(match role {
            Role::Frozen | Role::Merged => {
                Self::Frozen(Arc::new(backend.upload(&values, tensor.shape, exact)?))
            }
            Role::Trained => Self::Trained(Trained::new(backend, tensor, shard, &values)?),
        })
    }

    pub fn trained(&self) -> Option<&Trained<B>> {
        if let Self::Trained(trained) = self { Some(trained) } else { None }
    }

    fn buffer(&self) -> &B::Buffer {
        match self {
            Self::Frozen(buffer) => buffer,
            Self::Trained(trained) => &trained.buffer,
        }
    }
}

impl<B: Backend> Trained<B> {
    pub fn new(backend: &B, tensor: &Tensor, shard: Shard, values: &[f32]) -> Result<Self> {
        let mut buffer = backend.upload(values, tensor.shape, DType::F32)?;
        let mut master_part = None;
        if shard.ranks > 1 && tensor.is_sharded() && backend.operand_type() != DType::F32 {
            buffer = backend.columns(&buffer, 1.0, 0..tensor.shape.columns)?;
            master_part =
                Some(upload_part(backend, tensor, shard, values[shard.range(tensor.shape)].to_vec())?);
        }
        Ok(Self { buffer, master_part, gradient: None, summed_gradient: None, moments: None })
    }
}

/// A buffer for a rank's part of something that has a tensor's shape.
pub(crate) fn upload_part<B: Backend>(
    backend: &B,
    tensor: &Tensor,
    shard: Shard,
    mut values: Vec<f32>,
) -> Result<B::Buffer> {
    let shape = shard.part_shape(tensor.shape);
    values.resize(shape.elements(), 0.0);
    Ok(backend.upload(&values, shape, DType::F32)?)
}

impl<B: Backend> Parameters<B> {
    pub fn new(
        backend: &B,
        tensors: &Arc<TensorList>,
        weight: impl Fn(TensorId, &Tensor) -> Result<Weight<B>>,
    ) -> Result<Self> {
        let _timer = profile::phase("load");
        let weights: Vec<_> =
            tensors.with_ids().map(|(id, tensor)| weight(id, tensor)).collect::<Result<_>>()?;
        let mut constants = BTreeMap::new();
        for (id, _) in tensors.with_ids().filter(|(_, tensor)| tensor.kind == TensorKind::Constant) {
            constants.insert(id.0, backend.download(weights[id.0].buffer())?[0]);
        }
        Ok(Self {
            backend: backend.clone(),
            tensors: Arc::clone(tensors),
            collectives: None,
            weights,
            constants,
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
            Weight::new(backend, tensor, role.of_tensor(tensors, id), Shard::WHOLE, values(id, tensor)?)
        })
    }

    pub fn weight(&self, id: TensorId) -> &B::Buffer {
        self.weights[id.0].buffer()
    }

    pub fn constant(&self, id: TensorId) -> f32 {
        self.constants[&id.0]
    }

    /// Where ranks share the weight, the others must be in `serve_master_weights`.
    pub fn values(&self, id: TensorId) -> Result<Values> {
        let gathered = self.request_master_weight(id)?;
        let exact = gathered.as_ref().unwrap_or(self.weight(id));
        Ok((self.backend.download(exact)?, self.backend.dtype(exact)))
    }

    pub fn is_frozen(&self) -> bool {
        self.weights.iter().all(|weight| matches!(weight, Weight::Frozen(_)))
    }

    /// A weight, and its gradient unless it is frozen.
    pub fn with_gradient(&mut self, id: TensorId) -> (&B::Buffer, Option<&mut Option<B::Buffer>>) {
        match &mut self.weights[id.0] {
            Weight::Frozen(buffer) => (buffer, None),
            Weight::Trained(Trained { buffer, gradient, .. }) => (buffer, Some(gradient)),
        }
    }

    /// The same, with the gradient as a buffer that can be added to.
    pub fn with_gradient_buffer(&mut self, id: TensorId) -> Result<(&B::Buffer, Option<&mut B::Buffer>)> {
        if let Weight::Trained(Trained { buffer, gradient: gradient @ None, .. }) = &mut self.weights[id.0] {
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

    pub fn named_weights(&self) -> Result<NamedTensors> {
        self.named(|id| Ok(Some(self.values(id)?.0)))
    }

    /// Leaves out the tensors that no gradient has reached.
    pub fn named_gradients(&self) -> Result<NamedTensors> {
        self.named(|id| {
            let gradient = self.weights[id.0].trained().and_then(|trained| trained.gradient.as_ref());
            Ok(gradient.map(|gradient| self.backend.download(gradient)).transpose()?)
        })
    }

    fn named(&self, values_of: impl Fn(TensorId) -> Result<Option<Vec<f32>>>) -> Result<NamedTensors> {
        let mut named = NamedTensors::new();
        for (id, tensor) in self.tensors.with_ids() {
            if let Some(values) = values_of(id)? {
                for (index, part) in tensor.parts.iter().enumerate() {
                    named.insert(part.name.clone(), tensor.stored_part(&values, index));
                }
            }
        }
        Ok(named)
    }
}

/// Each trained weight with its tensor.
pub(crate) fn each_trained<'a, B: Backend>(
    weights: &'a mut [Weight<B>],
    tensors: &'a TensorList,
) -> impl Iterator<Item = (&'a mut Trained<B>, &'a Tensor)> {
    weights.iter_mut().zip(tensors.iter()).filter_map(|(weight, tensor)| match weight {
        Weight::Trained(trained) => Some((trained, tensor)),
        Weight::Frozen(_) => None,
    })
}

/// A new tensor's values. A matrix's are drawn from a normal distribution. An adapter starts as in PEFT, so it
/// changes nothing until it is trained.
pub(crate) fn initial_values(id: TensorId, tensor: &Tensor, standard_deviation: f32, seed: u64) -> Vec<f32> {
    let mut random = RandomKey::new(seed, Purpose::Initialisation).at_index(id.0).generator();
    let value = |_| match tensor.kind {
        TensorKind::Matrix | TensorKind::Taps => standard_deviation * random.sample::<f32, _>(StandardNormal),
        TensorKind::LoraA => random.random_range(-1.0..1.0) / (tensor.shape.columns as f32).sqrt(),
        TensorKind::Gain | TensorKind::Constant => 1.0,
        TensorKind::Bias | TensorKind::LoraB => 0.0,
    };
    (0..tensor.shape.elements()).map(value).collect()
}
