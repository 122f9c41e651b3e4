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
    /// The number of heads, where checkpoints keep each one's query, key and value together.
    pub interleaved_heads: Option<usize>,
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

/// One tensor of a checkpoint.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub name: String,
    /// Its shape in the checkpoint.
    pub dimensions: Vec<usize>,
}

impl Part {
    pub fn elements(&self) -> usize {
        self.dimensions.iter().product()
    }
}

impl TensorKind {
    pub fn is_low_rank(self) -> bool {
        matches!(self, Self::LoraA | Self::LoraB)
    }

    pub fn is_matrix(self) -> bool {
        !matches!(self, Self::Gain | Self::Bias)
    }
}

impl Tensor {
    /// Whether it is large enough that ranks which train it keep only parts of its gradient and float32 values.
    pub fn is_sharded(&self) -> bool {
        self.kind.is_matrix() && !self.in_adapter && self.shape.rows > 1
    }

    pub fn new(kind: TensorKind, stack: &Stack, inputs: usize) -> Self {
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
        let in_adapter = kind.is_low_rank();
        let parts = stack.iter().map(part).collect();
        Self {
            kind,
            shape,
            parts,
            is_projection: false,
            in_adapter,
            is_frozen: false,
            second_name: None,
            interleaved_heads: None,
        }
    }

    /// A matrix that every family stores row by row: an embedding or a head.
    pub fn table(module: String, rows: usize, columns: usize) -> Self {
        Self::new(TensorKind::Matrix, &[(module, rows)], columns)
    }

    /// The rows that an adapter puts in the place of some of a table's.
    pub fn token_rows(table: &str, rows: usize, columns: usize) -> Self {
        let part = Part { name: format!("{table}.{TOKEN_ROWS}"), dimensions: vec![rows, columns] };
        Self { parts: vec![part], in_adapter: true, ..Self::table(table.into(), rows, columns) }
    }

    /// One part's values as outputs × inputs, though perhaps still with their heads interleaved.
    pub fn untransposed(&self, part: &Part, stored: Vec<f32>) -> Vec<f32> {
        if self.kind == TensorKind::TransposedMatrix {
            transposed(&stored, part.dimensions[1])
        } else {
            stored
        }
    }

    /// The values with all queries first, then all keys, then all values.
    pub fn deinterleaved(&self, values: Vec<f32>) -> Vec<f32> {
        self.interleaved_heads.map(|heads| regrouped(&values, heads, 3)).unwrap_or(values)
    }

    /// Undoes `deinterleaved` and `untransposed`, and cuts one of the checkpoint's tensors out of the values.
    pub fn stored_part(&self, values: Vec<f32>, index: usize) -> Vec<f32> {
        let mut values = self.interleaved_heads.map(|heads| regrouped(&values, 3, heads)).unwrap_or(values);
        let start: usize = self.parts[..index].iter().map(|part| part.elements()).sum();
        values.truncate(start + self.parts[index].elements());
        values.drain(..start);
        if self.kind == TensorKind::TransposedMatrix {
            transposed(&values, self.shape.columns)
        } else {
            values
        }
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
fn regrouped(values: &[f32], outer: usize, inner: usize) -> Vec<f32> {
    let runs: Vec<&[f32]> = values.chunks(values.len() / (outer * inner)).collect();
    (0..inner)
        .flat_map(|first| runs[first..].iter().step_by(inner))
        .flat_map(|run| run.iter().copied())
        .collect()
}
