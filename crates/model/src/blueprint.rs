//! Which tensors a model has, what they are called in a checkpoint, and where each is used.

use std::ops::Range;

use pistar_kernels::{NormKind, Shape};

use crate::architecture::Positions;
use crate::lora::Adapter;
use crate::{Architecture, Role};

pub(crate) const SCORE: &str = "score";
pub(crate) const LORA_A: &str = "lora_A";
const LORA_B: &str = "lora_B";

/// A tensor's place in `Blueprint::tensors`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TensorId(pub usize);

/// A linear layer or a norm.
#[derive(Clone, Debug)]
pub(crate) struct Module {
    pub weight: TensorId,
    pub bias: Option<TensorId>,
    /// One for each adapted part of the weight.
    pub adapters: Vec<LowRank>,
}

/// Adds `scale · B·A · input` to some of a module's outputs.
#[derive(Clone, Debug)]
pub(crate) struct LowRank {
    pub a: TensorId,
    pub b: TensorId,
    pub scale: f32,
    pub outputs: Range<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Layer {
    pub attention_norm: Module,
    pub qkv: Module,
    pub attention_output: Module,
    pub feed_forward_norm: Module,
    pub up: Module,
    pub down: Module,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Head {
    Vocabulary,
    Score,
}

#[derive(Clone, Debug)]
pub(crate) struct Blueprint {
    pub tensors: Vec<Tensor>,
    pub token_embedding: TensorId,
    pub position_embedding: Option<TensorId>,
    pub layers: Vec<Layer>,
    pub final_norm: Module,
    pub head: Module,
    pub adapter: Option<Adapter>,
}

/// One buffer. Projections of the same input are stacked in one, so that they are one matrix product.
#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    pub kind: TensorKind,
    /// Outputs × inputs for a matrix, and one row for a vector.
    pub shape: Shape,
    /// The checkpoint's tensors, in the order of their values here.
    pub parts: Vec<Part>,
    /// Whether it is stored with the adapter, and not with the base model.
    pub in_adapter: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TensorKind {
    Matrix,
    /// A matrix that checkpoints store as inputs × outputs.
    TransposedMatrix,
    Gain,
    Bias,
    LoraA,
    LoraB,
}

#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub name: String,
    /// As the checkpoint has it.
    pub dimensions: Vec<usize>,
}

impl Part {
    pub fn elements(&self) -> usize {
        self.dimensions.iter().product()
    }
}

impl TensorKind {
    pub fn is_matrix(self) -> bool {
        !matches!(self, Self::Gain | Self::Bias)
    }
}

impl Blueprint {
    pub fn new(architecture: &Architecture, head: Head, adapter: Option<Adapter>) -> Self {
        let Architecture { vocabulary, context, hidden, heads, inner, .. } = *architecture;
        let names = architecture.family.names();
        let in_backbone = |name: &str| format!("{}{name}", names.backbone);
        let mut list = TensorList { architecture, adapter: adapter.as_ref(), tensors: Vec::new() };

        let token_embedding = list.table(in_backbone(names.token_embedding), vocabulary);
        let position_embedding = (architecture.positions == Positions::Learned)
            .then(|| list.table(in_backbone(names.position_embedding), context));
        let up_widths = if architecture.activation.gated { &[inner, inner][..] } else { &[inner] };
        let qkv_widths = [heads.query_width(), heads.key_width(), heads.key_width()];
        let (attention_bias, feed_forward_bias) =
            (architecture.attention_bias, architecture.feed_forward_bias);

        let layers = (0..architecture.layers)
            .map(|index| {
                let name = |module: &str| in_backbone(&format!("{}.{index}.{module}", names.layers));
                let stack = |modules: &[&str], widths: &[usize]| match modules {
                    [one] => vec![(name(one), widths.iter().sum())],
                    several => {
                        several.iter().map(|module| name(module)).zip(widths.iter().copied()).collect()
                    }
                };
                Layer {
                    attention_norm: list.norm(name(names.attention_norm)),
                    qkv: list.linear(stack(names.qkv, &qkv_widths), hidden, attention_bias),
                    attention_output: list.linear(
                        stack(&[names.attention_output], &[hidden]),
                        heads.query_width(),
                        attention_bias,
                    ),
                    feed_forward_norm: list.norm(name(names.feed_forward_norm)),
                    up: list.linear(stack(names.up, up_widths), hidden, feed_forward_bias),
                    down: list.linear(stack(&[names.down], &[hidden]), inner, feed_forward_bias),
                }
            })
            .collect();
        let final_norm = list.norm(in_backbone(names.final_norm));
        let weight = match head {
            Head::Vocabulary if architecture.tied => token_embedding,
            Head::Vocabulary => list.table("lm_head".into(), vocabulary),
            Head::Score => list.table(SCORE.into(), 1),
        };
        let mut tensors = list.tensors;
        tensors[weight.0].in_adapter = adapter.is_some() && head == Head::Score;
        let head = Module { weight, bias: None, adapters: Vec::new() };
        Self { tensors, token_embedding, position_embedding, layers, final_norm, head, adapter }
    }

    pub fn each(&self) -> impl Iterator<Item = (TensorId, &Tensor)> {
        self.tensors.iter().enumerate().map(|(id, tensor)| (TensorId(id), tensor))
    }

    /// The tensors that training changes and saving writes: the adapter's, or with no adapter all.
    pub fn own(&self) -> impl Iterator<Item = (TensorId, &Tensor)> {
        self.each().filter(|&(id, _)| self.role_of(id, Role::Trained) == Role::Trained)
    }

    pub fn role_of(&self, id: TensorId, model: Role) -> Role {
        if self.adapter.is_none() || self.tensors[id.0].in_adapter { model } else { Role::Frozen }
    }

    pub fn parameters(&self) -> usize {
        self.tensors.iter().map(|tensor| tensor.shape.elements()).sum()
    }

    /// The names of the modules that can have an adapter.
    pub fn linear_modules(&self) -> Vec<String> {
        let modules = self
            .layers
            .iter()
            .flat_map(|layer| [&layer.qkv, &layer.attention_output, &layer.up, &layer.down]);
        let parts = modules.flat_map(|module| &self.tensors[module.weight.0].parts);
        parts.map(|part| part.name.trim_end_matches(".weight").into()).collect()
    }
}

/// Modules' names, each with its number of outputs.
type Stack = Vec<(String, usize)>;

impl Tensor {
    fn new(kind: TensorKind, stack: &[(String, usize)], inputs: usize) -> Self {
        let part = |(module, outputs): &(String, usize)| {
            let (suffix, dimensions) = match kind {
                TensorKind::Matrix | TensorKind::LoraA | TensorKind::LoraB => {
                    ("weight", vec![*outputs, inputs])
                }
                TensorKind::TransposedMatrix => ("weight", vec![inputs, *outputs]),
                TensorKind::Gain => ("weight", vec![*outputs]),
                TensorKind::Bias => ("bias", vec![*outputs]),
            };
            Part { name: format!("{module}.{suffix}"), dimensions }
        };
        let outputs = stack.iter().map(|(_, outputs)| outputs).sum();
        let shape = if kind.is_matrix() { Shape::new(outputs, inputs) } else { Shape::new(1, outputs) };
        let in_adapter = matches!(kind, TensorKind::LoraA | TensorKind::LoraB);
        Self { kind, shape, parts: stack.iter().map(part).collect(), in_adapter }
    }

    /// A module's A and B.
    pub fn low_rank(module: &str, inputs: usize, outputs: usize, rank: usize) -> [Self; 2] {
        [
            Self::new(TensorKind::LoraA, &[(format!("{module}.{LORA_A}"), rank)], inputs),
            Self::new(TensorKind::LoraB, &[(format!("{module}.{LORA_B}"), outputs)], rank),
        ]
    }
}

struct TensorList<'a> {
    architecture: &'a Architecture,
    adapter: Option<&'a Adapter>,
    tensors: Vec<Tensor>,
}

impl TensorList<'_> {
    fn table(&mut self, module: String, rows: usize) -> TensorId {
        self.add(Tensor::new(TensorKind::Matrix, &[(module, rows)], self.architecture.hidden))
    }

    fn linear(&mut self, stack: Stack, inputs: usize, bias: bool) -> Module {
        let transposed = self.architecture.family.names().transposed;
        let kind = if transposed { TensorKind::TransposedMatrix } else { TensorKind::Matrix };
        let mut module = self.module(Tensor::new(kind, &stack, inputs), &stack, bias);
        let mut first = 0;
        for (name, outputs) in stack {
            if let Some(adapter) = self.adapter.filter(|adapter| adapter.modules.contains(&name)) {
                let [a, b] =
                    Tensor::low_rank(&name, inputs, outputs, adapter.rank).map(|half| self.add(half));
                module.adapters.push(LowRank { a, b, scale: adapter.scale, outputs: first..first + outputs });
            }
            first += outputs;
        }
        module
    }

    fn norm(&mut self, module: String) -> Module {
        let stack = vec![(module, self.architecture.hidden)];
        self.module(
            Tensor::new(TensorKind::Gain, &stack, 1),
            &stack,
            self.architecture.norm.kind == NormKind::Layer,
        )
    }

    fn module(&mut self, weight: Tensor, stack: &Stack, bias: bool) -> Module {
        let weight = self.add(weight);
        Module {
            weight,
            bias: bias.then(|| self.add(Tensor::new(TensorKind::Bias, stack, 1))),
            adapters: Vec::new(),
        }
    }

    fn add(&mut self, tensor: Tensor) -> TensorId {
        self.tensors.push(tensor);
        TensorId(self.tensors.len() - 1)
    }
}

/// A matrix of `columns` columns, with rows and columns exchanged.
pub(crate) fn transposed(values: &[f32], columns: usize) -> Vec<f32> {
    // In bands, so that reads and writes both use whole cache lines.
    const BAND: usize = 16;
    let rows = values.len() / columns;
    let mut result = vec![0.0; values.len()];
    for (band, values) in values.chunks(BAND * columns).enumerate() {
        for (column, target) in result.chunks_mut(rows).enumerate() {
            for (to, row) in target[band * BAND..].iter_mut().zip(values.chunks(columns)) {
                *to = row[column];
            }
        }
    }
    result
}
