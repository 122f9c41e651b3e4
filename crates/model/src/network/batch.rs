//! Cutting a step's sequences into micro-batches, each a prefix tree within a token budget.

use std::ops::Range;

use pistar_methods::{PerToken, Place, Sequence, Token};

use super::prefix_tree::{NodeCounter, PrefixTree};

/// Where a model's output is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OutputPositions {
    /// At the token before each trained one: for its log-probability, or its value.
    BeforeTrained,
    /// At each sequence's last token: for its score.
    Last,
}

/// What a pass over sequences is asked for.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub sequences: &'a [&'a Sequence],
    pub positions: OutputPositions,
    /// Runs of sequences that must be in one micro-batch, because their loss joins them. `None` if there are none.
    pub together: Option<&'a [Range<usize>]>,
}

/// Groups of sequences, laid end to end.
pub(crate) struct Groups<'a> {
    sequences: Vec<&'a Sequence>,
    members: Vec<Range<usize>>,
}

impl<'a> Groups<'a> {
    pub fn new(groups: &[&'a [Sequence]]) -> Self {
        let mut sequences = Vec::new();
        let mut members = Vec::new();
        for &group in groups {
            members.push(sequences.len()..sequences.len() + group.len());
            sequences.extend(group);
        }
        Self { sequences, members }
    }

    pub fn request(&self, positions: OutputPositions) -> Request<'_> {
        Request { sequences: &self.sequences, positions, together: Some(&self.members) }
    }

    /// The indices of a group's sequences.
    pub fn members(&self, group: usize) -> Range<usize> {
        self.members[group].clone()
    }

    /// Cuts a micro-batch's readouts into those of each group, with the group's index.
    pub fn split<'r>(&self, readouts: &'r [Readout]) -> impl Iterator<Item = (usize, &'r [Readout])> {
        let group = |readout: &Readout| self.members.partition_point(|run| run.end <= readout.place.sequence);
        readouts.chunk_by(move |a, b| group(a) == group(b)).map(move |own| (group(&own[0]), own))
    }
}

/// One output that is needed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Readout {
    pub place: Place,
    /// A row of the micro-batch's final hidden states. Sequences with a common prefix share rows.
    pub row: u32,
    /// The trained token.
    pub token: Token,
}

pub(crate) struct MicroBatch {
    pub tree: PrefixTree,
    /// The nodes whose final hidden state is needed, in order.
    pub output_nodes: Vec<u32>,
    /// Sequence by sequence, with those that belong together next to each other.
    pub readouts: Vec<Readout>,
}

impl MicroBatch {
    /// Asks for every node's final hidden state, so that the last layer too works on all of them.
    pub fn read_all_nodes(&mut self) {
        for readout in &mut self.readouts {
            readout.row = self.output_nodes[readout.row as usize];
        }
        self.output_nodes = Vec::from_iter(0..self.tree.tokens.len() as u32);
    }

    /// How many sequences each node is in.
    pub fn multiplicities(&self) -> Vec<f32> {
        let mut counts = vec![0.0; self.tree.tokens.len()];
        for &node in self.tree.paths.iter().flatten() {
            counts[node as usize] += 1.0;
        }
        counts
    }
}

pub(crate) fn zeros_per_token(sequences: &[&Sequence]) -> PerToken {
    sequences.iter().map(|sequence| vec![0.0; sequence.trained_count()]).collect()
}

impl<'a> Request<'a> {
    pub fn each(sequences: &'a [&'a Sequence], positions: OutputPositions) -> Self {
        Self { sequences, positions, together: None }
    }

    /// A micro-batch has at most `token_budget` nodes, unless one sequence or group alone has more.
    pub fn micro_batches(self, token_budget: usize) -> impl Iterator<Item = MicroBatch> {
        self.cut(token_budget)
            .into_iter()
            .map(move |members| self.build(&members))
            .filter(|batch| !batch.readouts.is_empty())
    }

    /// The tokens that the model must see: nothing after the last one whose output is needed.
    fn input(self, index: usize) -> &'a [Token] {
        let sequence = self.sequences[index];
        match self.positions {
            OutputPositions::BeforeTrained => {
                &sequence.tokens()[..sequence.trained_positions().next_back().unwrap_or(0)]
            }
            OutputPositions::Last => sequence.tokens(),
        }
    }

    /// Sorting brings common prefixes together, so that few are repeated in two micro-batches.
    fn cut(self, token_budget: usize) -> Vec<Vec<usize>> {
        let alone = || (0..self.sequences.len()).map(|index| index..index + 1).collect();
        let mut groups = self.together.map_or_else(alone, <[_]>::to_vec);
        groups.sort_by_key(|members| self.input(members.start));
        let mut batches: Vec<Vec<usize>> = Vec::new();
        let mut counter = NodeCounter::default();
        for members in groups {
            let inputs = || members.clone().map(|index| self.input(index));
            match batches.last_mut() {
                Some(batch) if counter.add(inputs()) <= token_budget => batch.extend(members),
                _ => {
                    counter = NodeCounter::default();
                    counter.add(inputs());
                    batches.push(members.collect());
                }
            }
        }
        batches
    }

    fn build(self, members: &[usize]) -> MicroBatch {
        let inputs: Vec<&[Token]> = members.iter().map(|&index| self.input(index)).collect();
        let tree = PrefixTree::new(&inputs);
        let mut readouts = Vec::new();
        for (&index, path) in members.iter().zip(&tree.paths) {
            let sequence = self.sequences[index];
            match self.positions {
                OutputPositions::BeforeTrained => {
                    for (number, position) in sequence.trained_positions().enumerate() {
                        let place = Place { sequence: index, token: number };
                        readouts.push(Readout {
                            place,
                            row: path[position - 1],
                            token: sequence.tokens()[position],
                        });
                    }
                }
                OutputPositions::Last => {
                    if let Some(&node) = path.last() {
                        let place = Place { sequence: index, token: 0 };
                        readouts.push(Readout { place, row: node, token: tree.tokens[node as usize] });
                    }
                }
            }
        }
        let output_nodes = renumber(readouts.iter_mut().map(|readout| &mut readout.row));
        MicroBatch { tree, output_nodes, readouts }
    }
}

/// Returns the distinct numbers in order, and replaces each with its place among them.
pub(crate) fn renumber<'a>(numbers: impl Iterator<Item = &'a mut u32>) -> Vec<u32> {
    let numbers: Vec<&mut u32> = numbers.collect();
    let mut distinct: Vec<u32> = numbers.iter().map(|number| **number).collect();
    distinct.sort_unstable();
    distinct.dedup();
    for number in numbers {
        *number = distinct.partition_point(|other| other < number) as u32;
    }
    distinct
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_pays_for_its_prompt_once_and_stays_within_the_budget() {
        let prompts = [[1; 10], [2; 10]];
        let sequences: Vec<Sequence> =
            (0..8).map(|i| Sequence::from_response(&prompts[i % 2], &[i as Token + 10, 3, 4])).collect();
        let all: Vec<&Sequence> = sequences.iter().collect();
        let sizes = |budget| -> Vec<usize> {
            Request::each(&all, OutputPositions::BeforeTrained)
                .micro_batches(budget)
                .map(|batch| batch.tree.tokens.len())
                .collect()
        };
        assert_eq!(sizes(100), [36]);
        assert_eq!(sizes(20), [18, 18]);
        assert_eq!(sizes(1), [12; 8]);
    }

    #[test]
    fn pairs_stay_together_and_pay_only_for_what_is_new() {
        let sequences = [[1, 5], [9, 5], [2, 5], [9, 5], [3, 5], [9, 5]]
            .map(|response| Sequence::from_response(&[0], &response));
        let pairs = Groups::new(&Vec::from_iter(sequences.chunks(2)));
        let sizes = |budget| -> Vec<(usize, usize)> {
            let batches = pairs.request(OutputPositions::Last).micro_batches(budget);
            batches.map(|batch| (batch.tree.tokens.len(), batch.readouts.len())).collect()
        };
        assert_eq!(sizes(9), [(9, 6)]);
        assert_eq!(sizes(8), [(7, 4), (5, 2)]);
    }
}
