//! The plain values that describe an operation, whichever back end runs it.

use std::fmt;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    F32,
    F16,
    BF16,
}

impl DType {
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::BF16 => 2,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::F32 => "float32",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
        })
    }
}

/// How a frozen matrix is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// In a type that represents its values exactly, or a wider one.
    Exact(DType),
    /// Rounded to four bits. Its rows must be whole blocks, and it can only be a linear layer's weight.
    Nf4,
}

/// Fills a slice with a matrix's values from some place on, so that the whole is never held in float32.
pub type Source<'a> = &'a (dyn Fn(usize, &mut [f32]) + Sync);

/// Every buffer is a matrix stored row by row. Activations have one row for each token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub rows: usize,
    pub columns: usize,
}

impl Shape {
    pub fn new(rows: usize, columns: usize) -> Self {
        Self { rows, columns }
    }

    pub fn elements(self) -> usize {
        self.rows.saturating_mul(self.columns)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    pub kind: NormKind,
    pub epsilon: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormKind {
    /// Subtracts the mean, then divides by the standard deviation.
    Layer,
    /// Divides by the root mean square.
    Rms,
    /// The same, with a gain of one plus the weight.
    RmsPlusOne,
}

impl NormKind {
    /// What is added to the weight.
    pub(crate) fn gain_offset(self) -> f32 {
        if self == Self::RmsPlusOne { 1.0 } else { 0.0 }
    }
}

/// Which tokens of a prefix tree a token sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Itself and its ancestors.
    Ancestors,
    /// So many of the nearest of those.
    Window(usize),
    /// All of its sequence, later tokens too. The trees must have no branches.
    WholeSequence,
    /// Those of its sequence that are at most so far before or after it. The trees must have no branches.
    Around(usize),
}

impl Reach {
    pub(crate) fn sees_later_tokens(self) -> bool {
        matches!(self, Self::WholeSequence | Self::Around(_))
    }
}

/// Texts that lie one after another, and which row of a table stands for each distance between two tokens.
#[derive(Clone, Copy, Debug)]
pub struct Distances<'a> {
    pub lengths: &'a [usize],
    /// By the query's position minus the key's, with zero in the middle.
    pub rows: &'a [u32],
}

impl Distances<'_> {
    /// A score has three terms.
    pub(crate) fn sharpness(heads: Heads) -> f32 {
        1.0 / (3.0 * heads.size as f32).sqrt()
    }

    pub(crate) fn texts(self) -> impl Iterator<Item = Range<usize>> {
        end_to_end(self.lengths)
    }

    pub(crate) fn row_between(self, query: usize, key: usize) -> usize {
        self.rows[self.rows.len() / 2 + query - key] as usize
    }
}

fn end_to_end(lengths: &[usize]) -> impl Iterator<Item = Range<usize>> {
    lengths.iter().scan(0, |end, length| {
        *end += length;
        Some(*end - length..*end)
    })
}

/// For each group that has any rows: those, and the rows of its matrix in a stack of this shape.
pub(crate) fn group_ranges(
    groups: &[usize],
    stack: Shape,
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let height = stack.rows / groups.len();
    let matrices = (0..).map(move |group| group * height..(group + 1) * height);
    end_to_end(groups).zip(matrices).filter(|(rows, _)| !rows.is_empty())
}

/// What one weight of a convolution is multiplied by. Lists of rows hold it as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tap {
    /// It lies before the start of the sequence.
    Nothing,
    Input(u32),
    /// A row that an earlier pass has left.
    History(u32),
}

impl Tap {
    const IN_HISTORY: u32 = 1 << 31;

    /// For each row of the input, the places among `taps` that name it.
    pub(crate) fn readers(taps: &[u32], rows: usize) -> Vec<Vec<u32>> {
        let mut readers = vec![Vec::new(); rows];
        for (place, &tap) in (0..).zip(taps) {
            if let Self::Input(row) = tap.into() {
                readers[row as usize].push(place);
            }
        }
        readers
    }
}

impl From<Tap> for u32 {
    fn from(tap: Tap) -> Self {
        match tap {
            Tap::Nothing => Self::MAX,
            Tap::Input(row) => row,
            Tap::History(row) => row + Tap::IN_HISTORY,
        }
    }
}

impl From<u32> for Tap {
    fn from(number: u32) -> Self {
        match number {
            u32::MAX => Self::Nothing,
            Self::IN_HISTORY.. => Self::History(number - Self::IN_HISTORY),
            _ => Self::Input(number),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activation {
    pub function: Nonlinearity,
    /// A gated activation takes rows of `[gate | up]` and gives `function(gate) · up`.
    pub gated: bool,
}

impl Activation {
    pub(crate) fn output_shape(self, input: Shape) -> Shape {
        Shape::new(input.rows, input.columns / if self.gated { 2 } else { 1 })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nonlinearity {
    Silu,
    Gelu,
    GeluTanh,
    Sigmoid,
}

impl Nonlinearity {
    /// 2·√(2/π), since ½(1 + tanh u) = σ(2u).
    pub(crate) const GELU_LINEAR: f32 = 1.595_769_2;
    pub(crate) const GELU_CUBIC: f32 = Self::GELU_LINEAR * 0.044_715;
}

/// The layout of a row of `[queries | keys | values]`. Neighbouring query heads share a key-value head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    pub query: usize,
    pub key_value: usize,
    pub size: usize,
}

impl Heads {
    pub fn query_width(self) -> usize {
        self.query * self.size
    }

    /// Of the keys, and of the values.
    pub fn key_width(self) -> usize {
        self.key_value * self.size
    }

    pub fn width(self) -> usize {
        self.query_width() + 2 * self.key_width()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rotation {
    Forward,
    /// The other way, which is the gradient.
    Backward,
}

/// One token of one row of logits. A row may have several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pick {
    pub row: u32,
    pub token: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PickScore {
    pub log_prob: f64,
    pub entropy: f64,
}

/// One token to sample from one row of probabilities.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Draw {
    pub row: u32,
    /// In [0, 1).
    pub uniform: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampled {
    pub token: u32,
    /// Before any truncation.
    pub log_prob: f64,
}

/// Keeps the `top_k` likeliest tokens, and then the fewest of those that hold `top_p` of their probability.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Truncation {
    pub top_k: Option<usize>,
    pub top_p: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamW {
    pub learning_rate: f64,
    pub weight_decay: f64,
    pub gradient_scale: f64,
    pub betas: [f64; 2],
    pub epsilon: f64,
    /// 1 for the first update.
    pub step: u64,
}

/// An update's constants, in the form that kernels use.
pub(crate) struct AdamWFactors {
    /// Of the weight.
    pub decay: f32,
    /// Of the first moment.
    pub rate: f32,
    /// Of the second moment's root.
    pub unbias: f32,
}

impl AdamW {
    pub(crate) fn factors(self) -> AdamWFactors {
        let [bias1, bias2] = self.betas.map(|beta| 1.0 - beta.powf(self.step as f64));
        AdamWFactors {
            decay: (1.0 - self.learning_rate * self.weight_decay) as f32,
            rate: (self.learning_rate / bias1) as f32,
            unbias: (1.0 / bias2.sqrt()) as f32,
        }
    }
}

/// What logits are multiplied by.
pub(crate) fn sharpness_at(temperature: f64) -> f32 {
    ((1.0 / temperature) as f32).min(f32::MAX)
}
