//! An estimate of the memory that models need within their limits.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pistar_kernels::{DType, nf4};

use crate::describe::architecture::Architecture;
use crate::describe::config::Head;
use crate::describe::layer_kind::{FeedForwardKind, LayerKind, MixerKind, QkvNorms};
use crate::error::Result;
use crate::network::layout::Layout;
pub use crate::network::limits::Limits;
use crate::network::lora::Lora;
use crate::network::parameters::Role;
use crate::store::checkpoint::Checkpoint;

/// The room that a back end takes for one number of each kind, in floats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    /// A weight that only float32 holds exactly, with any narrow copy of it.
    wide_weight: f64,
    /// A frozen weight from a bfloat16 checkpoint.
    narrow_weight: f64,
    /// Outside the residual stream, which is always float32.
    activation: f64,
    /// With its gradient, where that has a buffer of its own.
    logit: f64,
    /// Whether ranks share out the float32 values of a weight that has a narrow copy.
    shards_wide_weights: bool,
    /// The ranks that share the training.
    ranks: f64,
}

impl Sizes {
    pub const CPU: Self = Self {
        wide_weight: 1.0,
        narrow_weight: 0.5,
        activation: 1.0,
        logit: 1.0,
        shards_wide_weights: false,
        ranks: 1.0,
    };
    pub const CPU_BFLOAT16: Self = Self { wide_weight: 1.5, ..Self::CPU };
    pub const GPU_FLOAT32: Self = Self { narrow_weight: 1.0, logit: 2.0, ..Self::CPU };
    pub const GPU_BFLOAT16: Self =
        Self { wide_weight: 1.5, activation: 0.5, logit: 1.5, shards_wide_weights: true, ..Self::CPU };

    /// For one of so many ranks.
    pub fn sharded(self, ranks: usize) -> Self {
        Self { ranks: ranks as f64, ..self }
    }

    /// A trained weight of a large matrix. Its narrow copy is always whole.
    fn sharded_weight(self) -> f64 {
        let narrow_copy = self.wide_weight - 1.0;
        if self.shards_wide_weights { narrow_copy + 1.0 / self.ranks } else { self.wide_weight }
    }
}

/// What some models need when they are loaded together and work in turn. Sizes are counted in floats, and in
/// floating point: users' limits may be absurd, and this is what refuses them.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// Trained and merged weights, and adapters.
    own: f64,
    /// Frozen weights, once for each base model in four bits, and once for each that isn't.
    shared: BTreeMap<(PathBuf, bool), SharedWeights>,
    workloads: Vec<Workload>,
}

#[derive(Clone, Copy, Debug)]
struct SharedWeights {
    in_4bit: f64,
    others: f64,
    /// Of those others.
    dtype: DType,
}

/// A weight in NF4 with its share of a scale, in floats.
const NF4_WEIGHT: f64 = 1.0 / 8.0 + 1.0 / nf4::BLOCK as f64;

/// The most demanding thing that a model is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Scores,
    LogProbs,
    Samples,
}

/// What one model is asked to do.
#[derive(Clone, Debug)]
struct Workload {
    architecture: Architecture,
    output: Output,
    frozen_layers: usize,
    /// Zero for a frozen model.
    trained_weights: f64,
    /// Those of them whose gradients ranks sum layer by layer.
    sharded_weights: f64,
    /// The most in one of those matrices.
    largest_sharded: f64,
    longest_sequence: usize,
}

impl Footprint {
    /// Counts a model that `Loader` would load. A pair's two sides count as one sequence.
    pub fn add(
        &mut self,
        checkpoint: &Checkpoint,
        role: Role,
        lora: Option<&Lora>,
        frozen_layers: usize,
        output: Output,
        longest_sequence: usize,
    ) -> Result<()> {
        let head = if output == Output::Scores { Head::SCORE } else { Head::Language };
        let Layout { tensors, frozen_layers, .. } = checkpoint.layout_for(role, lora, frozen_layers, head)?;
        let mut trained_weights = 0.0;
        let mut shared = SharedWeights { in_4bit: 0.0, others: 0.0, dtype: checkpoint.stored_dtype() };
        let mut sharded = Vec::new();
        for (id, tensor) in tensors.with_ids() {
            let weights = tensor.shape.elements() as f64;
            let role = checkpoint.role_of_tensor(role, &tensors, id);
            if role == Role::Trained && tensor.is_sharded() {
                sharded.push(weights);
            }
            match role {
                Role::Trained => trained_weights += weights,
                Role::Frozen if checkpoint.is_kept_in_4bit(tensor) => shared.in_4bit += weights,
                Role::Frozen if !tensor.in_adapter => shared.others += weights,
                Role::Frozen | Role::Merged => self.own += weights,
            }
        }
        self.own += trained_weights;
        let held = self.shared.entry((checkpoint.base.clone(), checkpoint.is_in_4bit())).or_insert(shared);
        held.in_4bit = held.in_4bit.max(shared.in_4bit);
        held.others = held.others.max(shared.others);
        let architecture = checkpoint.config.architecture.clone();
        self.workloads.push(Workload {
            architecture,
            output,
            frozen_layers,
            trained_weights,
            sharded_weights: sharded.iter().sum(),
            largest_sharded: sharded.into_iter().fold(0.0, f64::max),
            longest_sequence,
        });
        Ok(())
    }

    /// Says that the models so far may also get sequences of this length.
    pub fn lengthen(&mut self, sequence: usize) {
        for workload in &mut self.workloads {
            workload.longest_sequence = workload.longest_sequence.max(sequence);
        }
    }

    pub fn trained_weights(&self) -> u64 {
        self.workloads.iter().map(|workload| workload.trained_weights as u64).sum()
    }

    /// The bytes of weights and optimiser state.
    pub fn resident(&self, sizes: Sizes) -> u64 {
        let size_of = |dtype| if dtype == DType::BF16 { sizes.narrow_weight } else { sizes.wide_weight };
        let shared: f64 = self
            .shared
            .values()
            .map(|held| held.in_4bit * NF4_WEIGHT + held.others * size_of(held.dtype))
            .sum();
        let sharded: f64 = self.workloads.iter().map(|workload| workload.sharded_weights).sum();
        let own = (self.own - sharded) * sizes.wide_weight + sharded * sizes.sharded_weight();
        let moments = 2.0 * self.trained_weights() as f64 / sizes.ranks;
        bytes(own + moments + shared)
    }

    pub fn has_weights_in_4bit(&self) -> bool {
        self.shared.values().any(|held| held.in_4bit > 0.0)
    }

    /// The bytes that each token of a micro-batch keeps for the backward pass, in the model where that is most.
    pub fn tape_for_a_token(&self, limits: Limits, sizes: Sizes) -> u64 {
        let trained = self.workloads.iter().filter(|workload| workload.trained_weights > 0.0);
        bytes(trained.map(|workload| workload.tape(limits, sizes)).fold(0.0, f64::max))
    }

    /// The bytes of the weights, and of the gradients, activations or cache of the model that needs most.
    pub fn peak(&self, limits: Limits, sizes: Sizes) -> u64 {
        let working =
            self.workloads.iter().map(|workload| workload.working_memory(limits, sizes)).fold(0.0, f64::max);
        self.resident(sizes).saturating_add(bytes(working))
    }
}

impl Workload {
    fn trained_layers(&self) -> &[LayerKind] {
        &self.architecture.layers[self.frozen_layers..]
    }

    /// In floats. While ranks sum them, two layers' gradients and a table's are whole, and have parts of their own.
    fn gradients(&self, sizes: Sizes) -> f64 {
        let layer = self.sharded_weights / self.trained_layers().len() as f64;
        let in_transit = (self.largest_sharded + 2.0 * layer) * (1.0 + 1.0 / sizes.ranks);
        let sharded = if sizes.ranks > 1.0 {
            self.sharded_weights / sizes.ranks + in_transit
        } else {
            self.sharded_weights
        };
        self.trained_weights - self.sharded_weights + sharded
    }

    /// What one layer's backward pass needs of one token, in floats.
    fn layer_tape(&self, layer: &LayerKind, sizes: Sizes) -> f64 {
        let Architecture { names, hidden, activation, embedding, .. } = self.architecture;
        let (mixer, wide) = match &layer.mixer {
            MixerKind::Attention(kind) => {
                let before_norms = if kind.norms == QkvNorms::None { 0 } else { kind.heads.width() };
                let gated = if kind.is_gated { 2 * kind.heads.query_width() } else { 0 };
                (kind.heads.width() + kind.heads.query_width() + before_norms + gated, 0)
            }
            MixerKind::DeltaNet(kind) => {
                (2 * kind.width() + 3 * kind.heads.value_width(), kind.heads.value_width())
            }
        };
        let up = layer.feed_forward.active_width() * if activation.gated { 2 } else { 1 };
        let before_norms = names.output_norms.map_or(0, |_| 2 * hidden);
        let per_layer = if embedding.per_layer > 0 { 2 * hidden + 4 * embedding.per_layer } else { 0 };
        (2 * hidden + wide + per_layer) as f64 + (mixer + up + before_norms) as f64 * sizes.activation
    }

    /// What comes and goes for one token within a layer, in floats.
    fn layer_scratch(&self, layer: &LayerKind, sizes: Sizes) -> f64 {
        let visits =
            if let FeedForwardKind::Experts(experts) = layer.feed_forward { experts.active } else { 0 };
        2.0 * (self.layer_tape(layer, sizes) + (visits * self.architecture.hidden) as f64)
    }

    /// What all layers keep of one token, in floats.
    fn tape(&self, limits: Limits, sizes: Sizes) -> f64 {
        let kept = |layer| match limits.gradient_checkpointing {
            true => self.architecture.hidden as f64,
            false => self.layer_tape(layer, sizes),
        };
        self.trained_layers().iter().map(kept).sum()
    }

    /// What the sampler keeps, in floats.
    fn caches(&self, limits: Limits, sizes: Sizes) -> f64 {
        let slots = limits.cache_slots(limits.decode_batch, self.longest_sequence) as f64;
        let of_layer = |layer: &LayerKind| match &layer.mixer {
            MixerKind::Attention(kind) if !kind.has_own_keys() => 0.0,
            MixerKind::Attention(kind) => slots * (2 * kind.heads.key_width()) as f64 * sizes.activation,
            MixerKind::DeltaNet(kind) => {
                limits.decode_batch as f64 * (kind.heads.state_width() + kind.taps * kind.width()) as f64
            }
        };
        self.architecture.layers.iter().map(of_layer).sum()
    }

    /// In floats, beyond the weights and the optimiser's state.
    fn working_memory(&self, limits: Limits, sizes: Sizes) -> f64 {
        let Architecture { vocabulary, logits: options, ref layers, .. } = self.architecture;
        let tokens = limits.token_budget.max(self.longest_sequence) as f64;
        let scratch = layers.iter().map(|layer| self.layer_scratch(layer, sizes)).fold(0.0, f64::max);
        let backward = if self.trained_weights > 0.0 {
            self.gradients(sizes) + tokens * self.tape(limits, sizes)
        } else {
            0.0
        };
        let logits =
            if self.output == Output::Scores { 0 } else { limits.logit_rows(vocabulary) * vocabulary };
        let logit = sizes.logit + options.cap.map_or(0.0, |_| sizes.activation);
        let caches = if self.output == Output::Samples { self.caches(limits, sizes) } else { 0.0 };
        caches.max(backward) + tokens * scratch + logits as f64 * logit
    }
}

fn bytes(floats: f64) -> u64 {
    (floats * size_of::<f32>() as f64) as u64
}
