//! What precedes each token, as the mixers need to know it: within a prefix tree here, and in a cache when sampling.

use pistar_kernels::{Backend, DeltaInput, DeltaOutput, Reach, Segments, Shape, Tap};

use crate::describe::architecture::Architecture;
use crate::describe::layer_kind::AttentionKind;
use crate::error::Result;

/// The operations that look at other tokens.
pub(crate) trait Mixing<B: Backend> {
    /// From the queries, keys and values to the heads' outputs.
    fn attend(&mut self, layer: usize, kind: &AttentionKind, qkv: &B::Buffer) -> Result<B::Buffer>;

    fn convolve(&mut self, layer: usize, input: &B::Buffer, weight: &B::Buffer) -> Result<B::Buffer>;

    fn recur(&mut self, layer: usize, input: &DeltaInput<B::Buffer>) -> Result<DeltaOutput<B::Buffer>>;
}

/// A prefix tree on the back end.
pub(crate) struct Paths<B: Backend> {
    backend: B,
    trees: Vec<(Reach, B::Tree)>,
    recurrence: Option<Recurrence<B>>,
}

/// The tree as recurrent layers go through it.
pub(crate) struct Recurrence<B: Backend> {
    pub taps: B::Rows,
    pub segments: Segments,
    pub subtree_ends: Vec<u32>,
}

impl<B: Backend> Paths<B> {
    /// The recurrent states after the `kept` nodes can be read afterwards.
    pub fn new(backend: &B, architecture: &Architecture, subtree_ends: &[u32], kept: &[u32]) -> Result<Self> {
        let tree = |reach| Ok((reach, backend.tree(subtree_ends, reach)?));
        let trees = architecture.reaches().into_iter().map(tree).collect::<Result<_>>()?;
        let recurrence = match architecture.delta_net() {
            Some(kind) => Some(Recurrence {
                taps: backend.rows(&taps(subtree_ends, kind.taps))?,
                segments: Segments::of_tree(subtree_ends, kept),
                subtree_ends: subtree_ends.to_vec(),
            }),
            None => None,
        };
        Ok(Self { backend: backend.clone(), trees, recurrence })
    }

    pub fn tree(&self, reach: Reach) -> &B::Tree {
        &self.trees.iter().find(|(own, _)| *own == reach).expect("there is a tree for each reach").1
    }

    pub fn recurrence(&self) -> &Recurrence<B> {
        self.recurrence.as_ref().expect("the model has recurrent layers")
    }

    /// Also returns the states that the segments have left.
    pub fn recur_with_states(
        &self,
        input: &DeltaInput<B::Buffer>,
    ) -> Result<(DeltaOutput<B::Buffer>, B::Buffer)> {
        let segments = &self.recurrence().segments;
        let mut states = self.backend.zeros(Shape::new(segments.states(), input.heads.state_width()))?;
        Ok((self.backend.delta_rule(input, segments, &mut states)?, states))
    }
}

impl<B: Backend> Mixing<B> for &Paths<B> {
    fn attend(&mut self, _layer: usize, kind: &AttentionKind, qkv: &B::Buffer) -> Result<B::Buffer> {
        Ok(self.backend.attention(kind.heads, self.tree(kind.reach), qkv)?)
    }

    fn convolve(&mut self, _layer: usize, input: &B::Buffer, weight: &B::Buffer) -> Result<B::Buffer> {
        Ok(self.backend.convolve(&self.recurrence().taps, input, None, weight)?)
    }

    fn recur(&mut self, _layer: usize, input: &DeltaInput<B::Buffer>) -> Result<DeltaOutput<B::Buffer>> {
        Ok(self.recur_with_states(input)?.0)
    }
}

/// For each node, the last `length` nodes of its path.
fn taps(subtree_ends: &[u32], length: usize) -> Vec<u32> {
    let mut taps = Vec::with_capacity(subtree_ends.len() * length);
    let mut path: Vec<u32> = Vec::new();
    for node in 0..subtree_ends.len() as u32 {
        while path.pop_if(|ancestor| subtree_ends[*ancestor as usize] <= node).is_some() {}
        path.push(node);
        let tap = |back| path.len().checked_sub(back).map_or(Tap::Nothing, |place| Tap::Input(path[place]));
        taps.extend((1..=length).rev().map(tap).map(u32::from));
    }
    taps
}
