//! A prefix tree, cut into the branches that attention works on.

use std::ops::Range;

use crate::Reach;

/// A chain is cut into at most this many branches, to share a long sequence between threads. Each branch
/// copies its context, so a fixed limit keeps memory linear in the sequence's length.
const MOST_PIECES: usize = 8;
const SHORTEST_PIECE: usize = 96;
const TREES_IN_A_WAVE: usize = 4;

/// A prefix tree as branches. Attention within one is ordinary causal attention after a prefix.
pub struct Tree {
    pub(super) branches: Vec<Branch>,
    pub(super) tokens: usize,
    pub(super) reach: Reach,
}

/// A run of tokens, each the child of the one before. Every token is in exactly one branch.
pub(super) struct Branch {
    pub tokens: Range<usize>,
    /// The tokens from the root to the branch's last: its ancestors, then itself.
    pub path: Vec<usize>,
}

impl Tree {
    pub(super) fn new(subtree_ends: &[u32], reach: Reach) -> Self {
        let mut branches = Vec::new();
        let mut path = Vec::<usize>::new();
        let mut start = 0;
        for leaf in (0..subtree_ends.len()).filter(|&token| subtree_ends[token] as usize == token + 1) {
            path.retain(|&ancestor| subtree_ends[ancestor] as usize > start);
            let length = leaf + 1 - start;
            // A piece's path stops where it does, so it can't see later tokens.
            let most_pieces = if reach.sees_later_tokens() { 1 } else { MOST_PIECES };
            assert!(!reach.sees_later_tokens() || path.is_empty(), "a whole sequence has no branches");
            let piece = length.div_ceil((length / SHORTEST_PIECE).clamp(1, most_pieces));
            while start <= leaf {
                let tokens = start..(start + piece).min(leaf + 1);
                path.extend(tokens.clone());
                start = tokens.end;
                branches.push(Branch { tokens, path: path.clone() });
            }
        }
        assert_eq!(start, subtree_ends.len(), "the last token is a leaf");
        Self { branches, tokens: start, reach }
    }

    /// Runs of branches whose paths together are a few times the tree's size at most. Many short branches
    /// after a long prefix would otherwise hold a copy of it each, all at once.
    pub(super) fn waves(&self) -> Vec<Range<usize>> {
        let mut waves = Vec::new();
        let mut start = 0;
        let mut length = 0;
        for (index, branch) in self.branches.iter().enumerate() {
            length += branch.path.len();
            if length >= TREES_IN_A_WAVE * self.tokens || index + 1 == self.branches.len() {
                waves.push(start..index + 1);
                (start, length) = (index + 1, 0);
            }
        }
        waves
    }

    /// Those of some branches whose paths hold `token`, with its place on them. In depth-first order they are
    /// neighbours.
    pub(super) fn branches_through(
        &self,
        token: usize,
        among: Range<usize>,
    ) -> impl Iterator<Item = (usize, usize)> {
        let own = self.branches.partition_point(|branch| branch.tokens.end <= token);
        let depth = self.branches[own].path.len() - (self.branches[own].tokens.end - token);
        (own.max(among.start)..among.end)
            .take_while(move |&branch| self.branches[branch].path.get(depth) == Some(&token))
            .map(move |branch| (branch, depth))
    }
}
