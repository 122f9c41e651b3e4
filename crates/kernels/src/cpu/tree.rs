use std::ops::Range;

/// A chain is cut into at most this many branches, to share a long sequence between threads. Each branch
/// copies its context, so a fixed limit keeps memory linear in the sequence's length.
const MOST_PIECES: usize = 8;
const SHORTEST_PIECE: usize = 96;

/// A prefix tree as branches. Attention within one is ordinary causal attention after a prefix.
pub struct Tree {
    pub(super) branches: Vec<Branch>,
    pub(super) tokens: usize,
}

/// A run of tokens, each the child of the one before. Every token is in exactly one branch.
pub(super) struct Branch {
    pub tokens: Range<usize>,
    /// The tokens from the root to the branch's last: its ancestors, then itself.
    pub path: Vec<usize>,
}

impl Tree {
    pub(super) fn new(subtree_ends: &[u32]) -> Self {
        let (mut branches, mut path) = (Vec::new(), Vec::<usize>::new());
        let mut start = 0;
        for leaf in (0..subtree_ends.len()).filter(|&token| subtree_ends[token] as usize == token + 1) {
            path.retain(|&ancestor| subtree_ends[ancestor] as usize > start);
            let length = leaf + 1 - start;
            let piece = length.div_ceil((length / SHORTEST_PIECE).clamp(1, MOST_PIECES));
            while start <= leaf {
                let tokens = start..(start + piece).min(leaf + 1);
                path.extend(tokens.clone());
                start = tokens.end;
                branches.push(Branch { tokens, path: path.clone() });
            }
        }
        assert_eq!(start, subtree_ends.len(), "the last token is a leaf");
        Self { branches, tokens: start }
    }

    /// The branches whose paths hold `token`, with its place on them. In depth-first order they are neighbours.
    pub(super) fn branches_through(&self, token: usize) -> impl Iterator<Item = (usize, usize)> {
        let own = self.branches.partition_point(|branch| branch.tokens.end <= token);
        let depth = self.branches[own].path.len() - (self.branches[own].tokens.end - token);
        (own..self.branches.len())
            .take_while(move |&branch| self.branches[branch].path.get(depth) == Some(&token))
            .map(move |branch| (branch, depth))
    }
}
