//! The order in which a recurrence goes through tokens. A state forks where a prefix tree branches, and on the way
//! back the branches' gradients add up there.

use std::collections::BTreeMap;
use std::ops::Range;

/// Rows that follow one another in a sequence, with no branch between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub rows: Range<usize>,
    /// It starts from the sum of these states, or from zeros.
    pub sources: Vec<u32>,
    /// Where it leaves its state.
    pub target: Option<u32>,
}

/// The segments of one level can run at once: none reads or writes a state that another of them writes.
#[derive(Clone, Debug, Default)]
pub struct Segments {
    pub(crate) forward: Vec<Vec<Segment>>,
    pub(crate) backward: Vec<Vec<Segment>>,
    rows: usize,
    states: usize,
    /// By the last row of each segment that leaves one.
    state_after: BTreeMap<u32, u32>,
}

impl Segments {
    /// `subtree_ends` is as `Backend::tree` takes it. The states after the `kept` rows are left to be read.
    pub fn of_tree(subtree_ends: &[u32], kept: &[u32]) -> Self {
        let mut tree = Self { rows: subtree_ends.len(), ..Self::default() };
        let mut is_last =
            Vec::from_iter((0..tree.rows).map(|row| subtree_ends.get(row + 1) != Some(&subtree_ends[row])));
        for &row in kept {
            is_last[row as usize] = true;
        }
        // The open segments from the root down: each one's last row, and its place in its level.
        let mut path: Vec<(usize, usize)> = Vec::new();
        let mut gradients = 0;
        let mut first = 0;
        for last in (0..tree.rows).filter(|&row| is_last[row]) {
            path.retain(|&(ancestor, _)| subtree_ends[ancestor] as usize > first);
            let level = path.len();
            if level == tree.forward.len() {
                tree.forward.push(Vec::new());
                tree.backward.push(Vec::new());
            }
            let mut forward = Segment { rows: first..last + 1, sources: Vec::new(), target: None };
            let mut backward = forward.clone();
            if let Some(&(_, parent)) = path.last() {
                forward.sources.extend(tree.forward[level - 1][parent].target);
                tree.backward[level - 1][parent].sources.push(gradients);
                backward.target = Some(gradients);
                gradients += 1;
            }
            if subtree_ends[last] as usize > last + 1 || kept.contains(&(last as u32)) {
                let state = tree.state_after.len() as u32;
                tree.state_after.insert(last as u32, state);
                forward.target = Some(state);
            }
            path.push((last, tree.forward[level].len()));
            tree.forward[level].push(forward);
            tree.backward[level].push(backward);
            first = last + 1;
        }
        tree.backward.reverse();
        tree.states = tree.state_after.len().max(gradients as usize);
        tree
    }

    /// Sequences that go on, each with a number of rows and a state of its own. There is no way back.
    pub fn continuing(sequences: impl Iterator<Item = (usize, u32)>) -> Self {
        let mut all = Self { forward: vec![Vec::new()], ..Self::default() };
        for (length, state) in sequences {
            assert!(
                all.forward[0].iter().all(|other| other.target != Some(state)),
                "a state has one sequence"
            );
            let rows = all.rows..all.rows + length;
            all.rows = rows.end;
            all.states = all.states.max(state as usize + 1);
            all.forward[0].push(Segment { rows, sources: vec![state], target: Some(state) });
        }
        all
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The rows that a buffer of states needs, which is at least one.
    pub fn states(&self) -> usize {
        self.states.max(1)
    }

    /// The state after a row that was kept.
    pub fn state_after(&self, row: u32) -> u32 {
        self.state_after[&row]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn states_fork_at_branches_and_gradients_join_there() {
        // A prompt of two tokens with responses of two and of one, and then a sequence alone, kept after its first.
        let tree = Segments::of_tree(&[5, 5, 4, 4, 5, 7, 7], &[5]);
        let segment = |rows, sources: &[u32], target| Segment { rows, sources: sources.to_vec(), target };
        let roots = [segment(0..2, &[], Some(0)), segment(5..6, &[], Some(1))];
        let leaves = [segment(2..4, &[0], None), segment(4..5, &[0], None), segment(6..7, &[1], None)];
        assert_eq!(tree.forward, [&roots[..], &leaves]);
        assert_eq!(tree.backward[1], [segment(0..2, &[0, 1], None), segment(5..6, &[2], None)]);
        assert_eq!((tree.state_after(5), tree.states()), (1, 3));
    }
}
