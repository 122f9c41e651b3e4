//! Which tensors a model has, what they are called in a checkpoint, and where each is used.

use std::ops::Range;

use pistar_kernels::NormKind;

use crate::family::Storage;
use crate::lora::Adapter;
use crate::tensor::{Tensor, TensorKind};
use crate::{Architecture, Head, Role};

pub(crate) const SCORE: &str = "score";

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
    /// Of the queries' norm, then the keys'.
    pub head_gains: Option<TensorId>,
    pub attention_output: Module,
    pub feed_forward_norm: Module,
    pub up: Module,
    pub down: Module,
    /// Of attention's output, and of the feed-forward block's.
    pub output_norms: [Option<Module>; 2],
}

/// What lies between an encoder's first token and its head.
#[derive(Clone, Debug)]
pub(crate) struct Pooler {
    pub dense: Module,
    pub function: fn(f32) -> f32,
}

#[derive(Clone, Debug)]
pub(crate) struct Blueprint {
    pub tensors: Vec<Tensor>,
    pub token_embedding: TensorId,
    pub position_embedding: Option<TensorId>,
    pub token_types: Option<TensorId>,
    pub layers: Vec<Layer>,
    pub final_norm: Module,
    pub pooler: Option<Pooler>,
    pub head: Module,
    pub adapter: Option<Adapter>,
}

impl Blueprint {
    pub fn new(architecture: &Architecture, head: Head, adapter: Option<Adapter>) -> Self {
        let Architecture { vocabulary, context, hidden, embedding, .. } = *architecture;
        let names = architecture.family.names();
        let in_backbone = |name: &str| format!("{}{name}", names.backbone);
        let mut list = TensorList { architecture, adapter: adapter.as_ref(), tensors: Vec::new() };

        let token_embedding = list.table(in_backbone(names.token_embedding), vocabulary);
        let position_embedding = embedding
            .first_position
            .map(|first| list.table(in_backbone(names.position_embedding), first + context));
        let token_types = names.encoder.as_ref().filter(|_| embedding.token_types > 0);
        let token_types =
            token_types.map(|names| list.table(in_backbone(names.token_types), embedding.token_types));
        let layers = (0..architecture.layers)
            .map(|index| list.layer(&in_backbone(&format!("{}.{index}", names.layers))));
        let layers = layers.collect();
        let final_norm = list.norm(in_backbone(names.final_norm));
        let pooler = names.encoder.as_ref().map(|names| Pooler {
            dense: list.linear(vec![(names.pooler.into(), hidden)], hidden, true),
            function: names.after_pooler,
        });

        let bare = |weight| Module { weight, bias: None, adapters: Vec::new() };
        let output = match (head, &names.encoder) {
            (Head::Language, _) if architecture.tied => bare(token_embedding),
            (Head::Language, _) => bare(list.table(names.language_head.into(), vocabulary)),
            (Head::Classifier { labels }, None) => bare(list.table(SCORE.into(), labels)),
            (Head::Classifier { labels }, Some(names)) => {
                list.linear(vec![(names.output.into(), labels)], hidden, true)
            }
        };
        let mut tensors = list.tensors;
        tensors[output.weight.0].in_adapter = adapter.is_some() && head != Head::Language;
        Self {
            tensors,
            token_embedding,
            position_embedding,
            token_types,
            layers,
            final_norm,
            pooler,
            head: output,
            adapter,
        }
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

struct TensorList<'a> {
    architecture: &'a Architecture,
    adapter: Option<&'a Adapter>,
    tensors: Vec<Tensor>,
}

impl TensorList<'_> {
    fn layer(&mut self, prefix: &str) -> Layer {
        let Architecture { hidden, heads, inner, biases, activation, family, .. } = *self.architecture;
        let (names, name) = (family.names(), |module: &str| format!("{prefix}.{module}"));
        let stack = |modules: &[&str], widths: &[usize]| match modules {
            [one] => vec![(name(one), widths.iter().sum())],
            several => several.iter().map(|module| name(module)).zip(widths.iter().copied()).collect(),
        };
        let up_widths = if activation.gated { &[inner, inner][..] } else { &[inner] };
        let qkv_widths = [heads.query_width(), heads.key_width(), heads.key_width()];

        let layer = Layer {
            attention_norm: self.norm(name(names.attention_norm)),
            qkv: self.linear(stack(names.qkv, &qkv_widths), hidden, biases.qkv),
            head_gains: names
                .head_norms
                .map(|norms| self.add(Tensor::new(TensorKind::Gain, &stack(&norms, &[heads.size; 2]), 1))),
            attention_output: self.linear(
                stack(&[names.attention_output], &[hidden]),
                heads.query_width(),
                biases.attention_output,
            ),
            feed_forward_norm: self.norm(name(names.feed_forward_norm)),
            up: self.linear(stack(names.up, up_widths), hidden, biases.feed_forward),
            down: self.linear(stack(&[names.down], &[hidden]), inner, biases.feed_forward),
            output_norms: [0, 1].map(|block| names.output_norms.map(|norms| self.norm(name(norms[block])))),
        };
        if names.storage == Storage::QkvByHead {
            let Module { weight, bias, adapters } = &layer.qkv;
            for id in adapters.iter().map(|lora| lora.b).chain([*weight]).chain(*bias) {
                self.tensors[id.0].interleaved_heads = Some(heads.query);
            }
        }
        layer
    }

    fn table(&mut self, module: String, rows: usize) -> TensorId {
        self.add(Tensor::new(TensorKind::Matrix, &[(module, rows)], self.architecture.hidden))
    }

    fn linear(&mut self, stack: Stack, inputs: usize, bias: bool) -> Module {
        let transposed = self.architecture.family.names().storage == Storage::Transposed;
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
