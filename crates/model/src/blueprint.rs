//! Which tensors a model has, what they are called in a checkpoint, and where each is used.

use pistar_kernels::{NormKind, Shape};

use crate::Architecture;
use crate::architecture::Positions;

/// A tensor's place in `Blueprint::tensors`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TensorId(pub usize);

/// A linear layer or a norm.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Module {
    pub weight: TensorId,
    pub bias: Option<TensorId>,
}

#[derive(Clone, Copy, Debug)]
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
}

/// One buffer. Projections of the same input are stacked in one, so that they are one matrix product.
#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    pub kind: TensorKind,
    /// Outputs × inputs for a matrix, and one row for a vector.
    pub shape: Shape,
    /// The checkpoint's tensors, in the order of their values here.
    pub parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TensorKind {
    Matrix,
    /// A matrix that checkpoints store as inputs × outputs.
    TransposedMatrix,
    Gain,
    Bias,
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
        matches!(self, Self::Matrix | Self::TransposedMatrix)
    }
}

impl Blueprint {
    pub fn new(architecture: &Architecture, head: Head) -> Self {
        let Architecture { vocabulary, context, hidden, heads, inner, .. } = *architecture;
        let names = architecture.family.names();
        let in_backbone = |name: &str| format!("{}{name}", names.backbone);
        let mut list = TensorList { architecture, tensors: Vec::new() };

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
            Head::Score => list.table("score".into(), 1),
        };
        let head = Module { weight, bias: None };
        Self { tensors: list.tensors, token_embedding, position_embedding, layers, final_norm, head }
    }

    pub fn parameters(&self) -> usize {
        self.tensors.iter().map(|tensor| tensor.shape.elements()).sum()
    }
}

/// Modules' names, each with its number of outputs.
type Stack = Vec<(String, usize)>;

struct TensorList<'a> {
    architecture: &'a Architecture,
    tensors: Vec<Tensor>,
}

impl TensorList<'_> {
    fn table(&mut self, module: String, rows: usize) -> TensorId {
        self.add(TensorKind::Matrix, &vec![(module, rows)], self.architecture.hidden)
    }

    fn linear(&mut self, stack: Stack, inputs: usize, bias: bool) -> Module {
        let kind = if self.architecture.family.names().transposed {
            TensorKind::TransposedMatrix
        } else {
            TensorKind::Matrix
        };
        Module {
            weight: self.add(kind, &stack, inputs),
            bias: bias.then(|| self.add(TensorKind::Bias, &stack, 1)),
        }
    }

    fn norm(&mut self, module: String) -> Module {
        let stack = vec![(module, self.architecture.hidden)];
        let bias = self.architecture.norm.kind == NormKind::Layer;
        Module {
            weight: self.add(TensorKind::Gain, &stack, 1),
            bias: bias.then(|| self.add(TensorKind::Bias, &stack, 1)),
        }
    }

    fn add(&mut self, kind: TensorKind, stack: &Stack, inputs: usize) -> TensorId {
        let part = |(module, outputs): &(String, usize)| {
            let (suffix, dimensions) = match kind {
                TensorKind::Matrix => ("weight", vec![*outputs, inputs]),
                TensorKind::TransposedMatrix => ("weight", vec![inputs, *outputs]),
                TensorKind::Gain => ("weight", vec![*outputs]),
                TensorKind::Bias => ("bias", vec![*outputs]),
            };
            Part { name: format!("{module}.{suffix}"), dimensions }
        };
        let outputs = stack.iter().map(|(_, outputs)| outputs).sum();
        let shape = if kind.is_matrix() { Shape::new(outputs, inputs) } else { Shape::new(1, outputs) };
        self.tensors.push(Tensor { kind, shape, parts: stack.iter().map(part).collect() });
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
