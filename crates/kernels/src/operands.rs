//! The plain values that describe an operation, whichever back end runs it.

use std::fmt;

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
