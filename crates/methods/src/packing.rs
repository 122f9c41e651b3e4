//! Supervised fine-tuning in which a step is filled by tokens.
//!
//! Sequences are grouped into packs of about equal size, and a batch is counted in packs. They are never joined, so
//! no sequence sees another.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::sft::Sft;
use crate::{Algorithm, Policy, Result, Sequence, Step};

/// Indices of sequences.
pub type Pack = Vec<usize>;

/// Best fit decreasing: each sequence, from the longest, goes into the fullest pack that has room for it.
pub fn pack(sequences: &[Sequence], capacity: usize) -> Vec<Pack> {
    let length = |index: usize| sequences[index].tokens().len();
    let mut longest_first = Vec::from_iter(0..sequences.len());
    longest_first.sort_by_key(|&index| Reverse(length(index)));

    let mut packs: Vec<Pack> = Vec::new();
    let mut by_room: BTreeSet<(usize, usize)> = BTreeSet::new();
    for index in longest_first {
        let fullest = by_room.range((length(index), 0)..).next().copied();
        let (room, place) = fullest.unwrap_or((capacity, packs.len()));
        if !by_room.remove(&(room, place)) {
            packs.push(Pack::new());
        }
        packs[place].push(index);
        by_room.insert((room.saturating_sub(length(index)), place));
    }
    packs
}

pub struct PackedSft<'a, P> {
    pub sft: Sft<'a, P>,
    pub packs: &'a [Pack],
}

impl<P: Policy> Algorithm for PackedSft<'_, P> {
    type State = ();
    type Model = P;

    fn model(&self) -> &P {
        self.sft.model()
    }

    fn rows(&self) -> usize {
        self.packs.len()
    }

    fn estimated_tokens(&self, row: usize) -> usize {
        self.packs[row].iter().map(|&index| self.sft.estimated_tokens(index)).sum()
    }

    fn step(&mut self, _: &mut (), step: &mut Step) -> Result<()> {
        let sequences = self.sft.sequences;
        let batch = step.select(self.packs).into_iter().flatten().map(|&index| &sequences[index]);
        self.sft.learn(batch.collect(), step)
    }

    fn held_out_rows(&self) -> usize {
        self.sft.held_out_rows()
    }

    fn evaluate(&self, step: &mut Step) -> Result<()> {
        self.sft.evaluate(step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sequence_goes_into_the_fullest_pack_that_has_room() {
        let sequences = [2, 7, 5, 3, 4, 10, 1].map(|length| Sequence::from_response(&[], &vec![0; length]));
        assert_eq!(pack(&sequences, 10), [vec![5], vec![1, 3], vec![2, 4, 6], vec![0]]);
    }
}
