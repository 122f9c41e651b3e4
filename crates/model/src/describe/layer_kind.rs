//! What one layer computes.

use pistar_kernels::{DeltaHeads, Heads, Reach};

use super::rotary::Rotary;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LayerKind {
    pub mixer: MixerKind,
    pub feed_forward: FeedForwardKind,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum MixerKind {
    Attention(AttentionKind),
    DeltaNet(DeltaNetKind),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AttentionKind {
    pub heads: Heads,
    pub reach: Reach,
    pub rotary: Option<Rotary>,
    pub norms: QkvNorms,
    pub keys: KeySource,
    /// Whether each query comes with a sigmoid gate for its head's output.
    pub is_gated: bool,
}

/// Which of the projections' results get an RMS norm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QkvNorms {
    None,
    /// Each query and each key.
    ByHead,
    /// Those, and each value too, with no gain.
    ByHeadWithValues,
    /// All queries together, and all keys.
    Whole,
}

/// Where a layer's keys and values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeySource {
    Own,
    /// The keys' projection gives the values too.
    OwnAsValues,
    /// An earlier layer's, after its norms and rotation.
    Layer(usize),
}

/// A gated DeltaNet: a short convolution, and then the gated delta rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DeltaNetKind {
    pub heads: DeltaHeads,
    /// The tokens that the convolution spans.
    pub taps: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FeedForwardKind {
    Dense { intermediate: usize },
    Experts(ExpertsKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ExpertsKind {
    pub count: usize,
    /// How many of them a token goes to.
    pub active: usize,
    /// The width of each.
    pub intermediate: usize,
    /// Whether a token's weights for its experts are made to sum to 1.
    pub normalises: bool,
}

impl AttentionKind {
    pub fn new(heads: Heads, reach: Reach, rotary: Option<Rotary>) -> Self {
        Self { heads, reach, rotary, norms: QkvNorms::None, keys: KeySource::Own, is_gated: false }
    }

    /// The same over only the nearest tokens, if there is a window.
    pub fn within(&self, window: Option<usize>) -> Self {
        Self { reach: window.map_or(self.reach, Reach::Window), ..self.clone() }
    }

    /// What multiplies its scores.
    pub fn score_scale(&self) -> f32 {
        self.rotary
            .as_ref()
            .and_then(|rotary| rotary.score_scale)
            .unwrap_or((self.heads.size as f32).powf(-0.5))
    }

    pub fn has_own_keys(&self) -> bool {
        !matches!(self.keys, KeySource::Layer(_))
    }
}

impl DeltaNetKind {
    /// The columns that are convolved: queries, keys and values.
    pub fn width(self) -> usize {
        2 * self.heads.key_width() + self.heads.value_width()
    }
}

impl FeedForwardKind {
    /// The activations that one token has in it.
    pub fn active_width(self) -> usize {
        match self {
            Self::Dense { intermediate } => intermediate,
            Self::Experts(experts) => experts.active * experts.intermediate,
        }
    }
}

impl LayerKind {
    pub fn dense(attention: AttentionKind, intermediate: usize) -> Self {
        Self { mixer: MixerKind::Attention(attention), feed_forward: FeedForwardKind::Dense { intermediate } }
    }

    pub fn attention(&self) -> Option<&AttentionKind> {
        if let MixerKind::Attention(attention) = &self.mixer { Some(attention) } else { None }
    }

    pub fn delta_net(&self) -> Option<DeltaNetKind> {
        if let MixerKind::DeltaNet(kind) = self.mixer { Some(kind) } else { None }
    }

    pub fn experts(&self) -> Option<ExpertsKind> {
        if let FeedForwardKind::Experts(kind) = self.feed_forward { Some(kind) } else { None }
    }
}
