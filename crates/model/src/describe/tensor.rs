//! One weight, and how checkpoints name and lay out its values.

use pistar_kernels::Shape;

pub(crate) const LORA_A: &str = "lora_A";
const LORA_B: &str = "lora_B";
/// Follows a table's name. Despite its own name, PEFT keeps whole rows there and not changes to them.
pub(crate) const TOKEN_ROWS: &str = "token_adapter.trainable_tokens_delta";

/// The modules that are stacked in one tensor: each one's full name and number of outputs.
pub(crate) type Stack = [(String, usize)];

/// The stack of a layer's `modules`. A family that has one module in place of several gets the sum of `widths`.
pub(crate) fn stack(layer: &str, modules: &[&str], widths: &[usize]) -> Vec<(String, usize)> {
    let names = modules.iter().map(|module| format!("{layer}.{module}"));
    if modules.len() == 1 {
        names.zip([widths.iter().sum()]).collect()
    } else {
        names.zip(widths.iter().copied()).collect()
    }
}

/// One buffer. Projections of the same input are stacked in one, so that they are one matrix product.
#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    pub kind: TensorKind,
    /// Outputs × inputs for a matrix, and one row for a vector.
    pub shape: Shape,
    /// The checkpoint's tensors, in the order of their values here.
    pub parts: Vec<Part>,
    /// Whether it is a linear module's weight, and no embedding or output head.
    pub is_projection: bool,
    /// Whether it is stored with the adapter, and not with the base model.
    pub in_adapter: bool,
    /// Set where an adapter holds it and doesn't train it.
    pub is_frozen: bool,
    /// The output head's name, where an adapter stores a tied embedding twice.
    pub second_name: Option<String>,
    /// Set where an adapter can change it as a bare parameter, and not as a linear module.
    pub parameter: Option<Parameter>,
}

/// A parameter as transformers holds it in memory.
#[derive(Clone, Debug)]
pub(crate) struct Parameter {
    pub module: String,
    pub name: &'static str,
    /// The matrices that are stacked in it.
    pub experts: usize,
}

impl Parameter {
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.module, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TensorKind {
    Matrix,
    /// A convolution's weights, in one row.
    Taps,
    /// One number, which is never trained.
    Constant,
    Gain,
    Bias,
    LoraA,
    LoraB,
}

/// One tensor of a checkpoint.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub name: String,
    /// Its shape in the checkpoint.
    pub dimensions: Vec<usize>,
    pub order: Order,
}

/// How a checkpoint orders a part's values, beside how the model does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Same,
    /// It stores the transpose, which has so many columns.
    Transposed {
        columns: usize,
    },
    /// It keeps together what each head has of several kinds, such as its query, key and value.
    ByHead {
        heads: usize,
        kinds: usize,
    },
}

impl Part {
    pub fn new(name: String, dimensions: Vec<usize>) -> Self {
        Self { name, dimensions, order: Order::Same }
    }

    /// Stored values as outputs × inputs, though perhaps still with their heads interleaved.
    pub fn untransposed(&self, stored: Vec<f32>) -> Vec<f32> {
        if let Order::Transposed { columns } = self.order { transposed(&stored, columns) } else { stored }
    }

    /// The values with all of one kind first, and then all of the next.
    pub fn deinterleaved(&self, values: Vec<f32>) -> Vec<f32> {
        if let Order::ByHead { heads, kinds } = self.order {
            regrouped(&values, heads, kinds)
        } else {
            values
        }
    }

    pub fn elements(&self) -> usize {
        self.dimensions.iter().product()
    }
}

impl TensorKind {
    pub fn is_low_rank(self) -> bool {
        matches!(self, Self::LoraA | Self::LoraB)
    }

    pub fn is_matrix(self) -> bool {
        matches!(self, Self::Matrix | Self::LoraA | Self::LoraB)
    }

    /// Biases and norms' gains don't, as in transformers' trainer.
    pub fn decays(self) -> bool {
        self.is_matrix() || self == Self::Taps
    }
}

impl Tensor {
    /// Whether it is large enough that ranks which train it keep only parts of its gradient and float32 values.
    pub fn is_sharded(&self) -> bool {
        self.kind.is_matrix() && !self.in_adapter && self.shape.rows > 1
    }

    pub fn new(kind: TensorKind, stack: &Stack, inputs: usize) -> Self {
        let part = |(module, outputs): &(String, usize)| {
            let suffix = if kind == TensorKind::Bias { "bias" } else { "weight" };
            let dimensions = if kind.is_matrix() { vec![*outputs, inputs] } else { vec![*outputs] };
            Part::new(format!("{module}.{suffix}"), dimensions)
        };
        Self::of_parts(kind, stack.iter().map(part).collect(), inputs)
    }

    /// `inputs` is for a matrix.
    pub fn of_parts(kind: TensorKind, parts: Vec<Part>, inputs: usize) -> Self {
        let elements = parts.iter().map(Part::elements).sum();
        Self {
            kind,
            shape: if kind.is_matrix() {
                Shape::new(elements / inputs, inputs)
            } else {
                Shape::new(1, elements)
            },
            parts,
            is_projection: false,
            in_adapter: kind.is_low_rank(),
            is_frozen: kind == TensorKind::Constant,
            second_name: None,
            parameter: None,
        }
    }

    /// The same matrix, which checkpoints store as inputs × outputs.
    pub fn stored_transposed(mut self) -> Self {
        for part in &mut self.parts {
            part.dimensions.reverse();
            part.order = Order::Transposed { columns: part.dimensions[1] };
        }
        self
    }

    /// A matrix that every family stores row by row: an embedding or a head.
    pub fn table(module: String, rows: usize, columns: usize) -> Self {
        Self::new(TensorKind::Matrix, &[(module, rows)], columns)
    }

    /// The rows that an adapter puts in the place of some of a table's.
    pub fn token_rows(table: &str, rows: usize, columns: usize) -> Self {
        let part = Part::new(format!("{table}.{TOKEN_ROWS}"), vec![rows, columns]);
        Self { parts: vec![part], in_adapter: true, ..Self::table(table.into(), rows, columns) }
    }

    /// Cuts one of the checkpoint's tensors out of the values, in the checkpoint's order.
    pub fn stored_part(&self, values: &[f32], index: usize) -> Vec<f32> {
        let start: usize = self.parts[..index].iter().map(Part::elements).sum();
        let own = &values[start..][..self.parts[index].elements()];
        match self.parts[index].order {
            Order::Same => own.to_vec(),
            Order::Transposed { columns } => transposed(own, own.len() / columns),
            Order::ByHead { heads, kinds } => regrouped(own, kinds, heads),
        }
    }

    /// The As and Bs of a parameter's matrices, one above another. PEFT has the experts as the last axis of B.
    pub fn low_rank_of_parameter(&self, module: &str, rank: usize) -> [Self; 2] {
        let experts = self.parameter.as_ref().map_or(1, |parameter| parameter.experts);
        let [a, mut b] =
            Self::low_rank(module, self.shape.columns, self.shape.rows / experts, experts * rank);
        b.shape = Shape::new(self.shape.rows, rank);
        b.parts[0].order = Order::Transposed { columns: experts };
        [a, b]
    }

    /// A module's A and B.
    pub fn low_rank(module: &str, inputs: usize, outputs: usize, rank: usize) -> [Self; 2] {
        [
            Self::new(TensorKind::LoraA, &[(format!("{module}.{LORA_A}"), rank)], inputs),
            Self::new(TensorKind::LoraB, &[(format!("{module}.{LORA_B}"), outputs)], rank),
        ]
    }
}

/// A matrix of `columns` columns, with rows and columns exchanged.
fn transposed(values: &[f32], columns: usize) -> Vec<f32> {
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

/// Values that lie as `outer` groups of `inner` runs, as `inner` groups of `outer` runs.
pub(crate) fn regrouped(values: &[f32], outer: usize, inner: usize) -> Vec<f32> {
    let runs: Vec<&[f32]> = values.chunks(values.len() / (outer * inner)).collect();
    (0..inner)
        .flat_map(|first| runs[first..].iter().step_by(inner))
        .flat_map(|run| run.iter().copied())
        .collect()
}
