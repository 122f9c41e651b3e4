//! What the recurrent layers keep of each sequence that is being sampled: a state, and the convolution's last inputs.

use pistar_kernels::{Backend, Segments, Shape, Tap};

use crate::describe::architecture::Architecture;
use crate::error::Result;

pub(crate) struct RecurrentCache<B: Backend> {
    /// For each layer that is recurrent.
    layers: Vec<Option<LayerCache<B>>>,
    taps: usize,
    free: Vec<u32>,
}

pub(crate) struct LayerCache<B: Backend> {
    /// A row for each sequence.
    pub states: B::Buffer,
    /// `taps` rows for each sequence, in which a position takes the place of the one `taps` before it.
    pub history: B::Buffer,
}

/// A sequence's tokens in one pass.
pub(crate) struct Continuation {
    /// Its place in the cache.
    pub place: u32,
    /// The position of the first.
    pub start: usize,
    pub rows: Vec<u32>,
}

impl<B: Backend> RecurrentCache<B> {
    /// It holds nothing for a model with no recurrent layers.
    pub fn new(backend: &B, architecture: &Architecture, sequences: usize) -> Result<Self> {
        let mut layers = Vec::new();
        for layer in &architecture.layers {
            layers.push(match layer.delta_net() {
                Some(kind) => Some(LayerCache {
                    states: backend.zeros(Shape::new(sequences, kind.heads.state_width()))?,
                    history: backend.reserve(Shape::new(sequences * kind.taps, kind.width()))?,
                }),
                None => None,
            });
        }
        let taps = architecture.delta_net().map_or(0, |kind| kind.taps);
        Ok(Self { layers, taps, free: (0..sequences as u32).rev().collect() })
    }

    pub fn is_used(&self) -> bool {
        self.taps > 0
    }

    pub fn layer(&mut self, layer: usize) -> &mut LayerCache<B> {
        self.layers[layer].as_mut().expect("the layer is recurrent")
    }

    pub fn take(&mut self) -> u32 {
        self.free.pop().expect("no more sequences enter than there are places")
    }

    pub fn release(&mut self, place: u32) {
        self.free.push(place);
    }

    /// The rows of a pass that later passes' convolutions will read, and where the history keeps them.
    pub fn rows_to_keep(&self, backend: &B, sequences: &[Continuation]) -> Result<[B::Rows; 2]> {
        let last = sequences.iter().flat_map(|sequence| {
            let rows = sequence.rows.iter().enumerate().rev().take(self.taps);
            rows.map(|(index, &row)| (row, self.history_row(sequence, sequence.start + index)))
        });
        let (from, to): (Vec<u32>, Vec<u32>) = last.unzip();
        Ok([backend.rows(&from)?, backend.rows(&to)?])
    }

    /// For a pass in which each sequence's rows follow the one before's.
    pub fn taps_and_segments(&self, backend: &B, sequences: &[Continuation]) -> Result<(B::Rows, Segments)> {
        let mut taps = Vec::new();
        for sequence in sequences {
            for position in sequence.start..sequence.start + sequence.rows.len() {
                taps.extend((0..self.taps).rev().map(|back| {
                    u32::from(match position.checked_sub(back) {
                        None => Tap::Nothing,
                        Some(earlier) if earlier < sequence.start => {
                            Tap::History(self.history_row(sequence, earlier))
                        }
                        Some(earlier) => Tap::Input(sequence.rows[earlier - sequence.start]),
                    })
                }));
            }
        }
        let segments =
            Segments::continuing(sequences.iter().map(|sequence| (sequence.rows.len(), sequence.place)));
        Ok((backend.rows(&taps)?, segments))
    }

    fn history_row(&self, sequence: &Continuation, position: usize) -> u32 {
        (sequence.place as usize * self.taps + position % self.taps) as u32
    }
}
