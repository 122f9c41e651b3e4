//! A batch as a prefix tree, which needs no padding.

use std::collections::BTreeSet;

use pistar_methods::Token;

/// Sequences with each shared prefix stored once. Nodes are in depth-first order, so k is q or its ancestor
/// exactly when `k <= q < subtree_ends[k]`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct PrefixTree {
    pub tokens: Vec<Token>,
    /// A node's depth is its token's position.
    pub depths: Vec<u32>,
    pub subtree_ends: Vec<u32>,
    /// For each sequence, the node of each of its tokens.
    pub paths: Vec<Vec<u32>>,
}

impl PrefixTree {
    pub fn new(sequences: &[&[Token]]) -> Self {
        let mut tree = Self { paths: vec![Vec::new(); sequences.len()], ..Self::default() };
        // In sorted order, a sequence shares no more with any earlier one than with the last.
        let mut order: Vec<usize> = (0..sequences.len()).collect();
        order.sort_by_key(|&index| sequences[index]);

        let mut path: Vec<u32> = Vec::new();
        let mut previous: &[Token] = &[];
        for index in order {
            let sequence = sequences[index];
            path.truncate(shared_prefix(previous, sequence));
            for (depth, &token) in sequence.iter().enumerate().skip(path.len()) {
                path.push(tree.tokens.len() as u32);
                tree.tokens.push(token);
                tree.depths.push(depth as u32);
            }
            tree.subtree_ends.resize(tree.tokens.len(), 0);
            for &node in &path {
                tree.subtree_ends[node as usize] = tree.tokens.len() as u32;
            }
            tree.paths[index] = path.clone();
            previous = sequence;
        }
        tree
    }

    /// Of each sequence that isn't empty.
    pub fn last_nodes(&self) -> Vec<u32> {
        self.paths.iter().filter_map(|path| path.last().copied()).collect()
    }
}

/// The size of the tree that some sequences would make.
#[derive(Default)]
pub(crate) struct NodeCounter<'a> {
    sequences: BTreeSet<&'a [Token]>,
    nodes: usize,
}

impl<'a> NodeCounter<'a> {
    /// Returns the number of nodes so far.
    pub fn add(&mut self, sequences: impl Iterator<Item = &'a [Token]>) -> usize {
        for sequence in sequences {
            let before = self.sequences.range::<&[Token], _>(..sequence).next_back();
            let after = self.sequences.range::<&[Token], _>(sequence..).next();
            let shared = before.into_iter().chain(after).map(|other| shared_prefix(other, sequence)).max();
            self.nodes += sequence.len() - shared.unwrap_or(0);
            self.sequences.insert(sequence);
        }
        self.nodes
    }
}

pub(crate) fn shared_prefix(a: &[Token], b: &[Token]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_prefixes_are_stored_once() {
        let tree = PrefixTree::new(&[&[1, 2, 4], &[5], &[1, 2, 3], &[1, 2], &[], &[1, 2, 4]]);
        assert_eq!(tree.tokens, [1, 2, 3, 4, 5]);
        assert_eq!(tree.depths, [0, 1, 2, 2, 0]);
        assert_eq!(tree.subtree_ends, [4, 4, 3, 4, 5]);
        assert_eq!(tree.paths, [vec![0, 1, 3], vec![4], vec![0, 1, 2], vec![0, 1], vec![], vec![0, 1, 3]]);
    }
}
