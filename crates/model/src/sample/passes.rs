//! The sampler's two kinds of pass, as the mixers meet them: one reads prompts into the caches, and one goes on from there.

use pistar_kernels::{Backend, DeltaInput, DeltaOutput, Reach, Segments};

use super::kv_cache::KvCache;
use super::recurrent_cache::{Continuation, RecurrentCache};
use crate::describe::layer_kind::AttentionKind;
use crate::error::Result;
use crate::network::paths::{Mixing, Paths};
use crate::network::prefix_tree::PrefixTree;
use crate::network::transformer::Transformer;

pub(crate) struct Caches<B: Backend> {
    pub keys_and_values: KvCache<B>,
    pub recurrent: RecurrentCache<B>,
}

pub(crate) struct Prefill<'a, B: Backend> {
    backend: &'a B,
    caches: &'a mut Caches<B>,
    paths: Paths<B>,
    slots: B::Rows,
    /// The rows that go to the history, and the states that go to the sequences, each as from and to.
    copies: Option<[[B::Rows; 2]; 2]>,
}

impl<'a, B: Backend> Prefill<'a, B> {
    /// `slots` has one for each node, and `places` one for each prompt.
    pub fn new(
        model: &'a Transformer<B>,
        caches: &'a mut Caches<B>,
        tree: &PrefixTree,
        slots: &[u32],
        places: &[u32],
    ) -> Result<Self> {
        let backend = model.backend();
        let last_nodes = tree.last_nodes();
        let paths = Paths::new(backend, &model.architecture, &tree.subtree_ends, &last_nodes)?;
        let mut copies = None;
        if caches.recurrent.is_used() {
            let prompt =
                |(path, &place): (&Vec<u32>, _)| Continuation { place, start: 0, rows: path.clone() };
            let prompts = Vec::from_iter(tree.paths.iter().zip(places).map(prompt));
            let states =
                Vec::from_iter(last_nodes.iter().map(|&node| paths.recurrence().segments.state_after(node)));
            copies = Some([
                caches.recurrent.rows_to_keep(backend, &prompts)?,
                [backend.rows(&states)?, backend.rows(places)?],
            ]);
        }
        Ok(Self { backend, caches, paths, slots: backend.rows(slots)?, copies })
    }
}

impl<B: Backend> Mixing<B> for Prefill<'_, B> {
    fn attend(&mut self, layer: usize, kind: &AttentionKind, qkv: &B::Buffer) -> Result<B::Buffer> {
        self.caches.keys_and_values.store(self.backend, layer, kind, qkv, &self.slots)?;
        (&self.paths).attend(layer, kind, qkv)
    }

    fn convolve(&mut self, layer: usize, input: &B::Buffer, weight: &B::Buffer) -> Result<B::Buffer> {
        let [kept, _] = self.copies.as_ref().expect("the model has recurrent layers");
        self.backend.copy_rows(input, kept.each_ref(), &mut self.caches.recurrent.layer(layer).history)?;
        (&self.paths).convolve(layer, input, weight)
    }

    fn recur(&mut self, layer: usize, input: &DeltaInput<B::Buffer>) -> Result<DeltaOutput<B::Buffer>> {
        let [_, forked] = self.copies.as_ref().expect("the model has recurrent layers");
        let (output, states) = self.paths.recur_with_states(input)?;
        self.backend.copy_rows(&states, forked.each_ref(), &mut self.caches.recurrent.layer(layer).states)?;
        Ok(output)
    }
}

pub(crate) struct Decode<'a, B: Backend> {
    backend: &'a B,
    caches: &'a mut Caches<B>,
    contexts: Vec<(Reach, B::Contexts)>,
    slots: B::Rows,
    recurrence: Option<Recurrence<B>>,
}

struct Recurrence<B: Backend> {
    taps: B::Rows,
    segments: Segments,
    kept: [B::Rows; 2],
}

impl<'a, B: Backend> Decode<'a, B> {
    /// A context has the slots of a token's sequence, up to and with its own.
    pub fn new(
        model: &'a Transformer<B>,
        caches: &'a mut Caches<B>,
        contexts: &[&[u32]],
        sequences: &[Continuation],
    ) -> Result<Self> {
        let backend = model.backend();
        let within = |reach| {
            let seen = if let Reach::Window(tokens) = reach { tokens } else { usize::MAX };
            let slots =
                Vec::from_iter(contexts.iter().map(|slots| &slots[slots.len().saturating_sub(seen)..]));
            Ok((reach, backend.contexts(&slots)?))
        };
        let seen = model.architecture.reaches().into_iter().map(within).collect::<Result<_>>()?;
        let slots = backend.rows(&Vec::from_iter(contexts.iter().map(|slots| slots[slots.len() - 1])))?;
        let mut recurrence = None;
        if caches.recurrent.is_used() {
            let (taps, segments) = caches.recurrent.taps_and_segments(backend, sequences)?;
            recurrence =
                Some(Recurrence { taps, segments, kept: caches.recurrent.rows_to_keep(backend, sequences)? });
        }
        Ok(Self { backend, caches, contexts: seen, slots, recurrence })
    }
}

impl<B: Backend> Mixing<B> for Decode<'_, B> {
    fn attend(&mut self, layer: usize, kind: &AttentionKind, qkv: &B::Buffer) -> Result<B::Buffer> {
        let cache = self.caches.keys_and_values.store(self.backend, layer, kind, qkv, &self.slots)?;
        let (_, contexts) =
            self.contexts.iter().find(|(reach, _)| *reach == kind.reach).expect("each reach has them");
        Ok(self.backend.cached_attention(kind.heads, contexts, qkv, cache)?)
    }

    fn convolve(&mut self, layer: usize, input: &B::Buffer, weight: &B::Buffer) -> Result<B::Buffer> {
        let Recurrence { taps, kept, .. } = self.recurrence.as_ref().expect("the model has recurrent layers");
        let history = &mut self.caches.recurrent.layer(layer).history;
        let convolved = self.backend.convolve(taps, input, Some(history), weight)?;
        self.backend.copy_rows(input, kept.each_ref(), history)?;
        Ok(convolved)
    }

    fn recur(&mut self, layer: usize, input: &DeltaInput<B::Buffer>) -> Result<DeltaOutput<B::Buffer>> {
        let Recurrence { segments, .. } = self.recurrence.as_ref().expect("the model has recurrent layers");
        Ok(self.backend.delta_rule(input, segments, &mut self.caches.recurrent.layer(layer).states)?)
    }
}
