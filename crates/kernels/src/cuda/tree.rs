//! A prefix tree as tiles of tokens, and which tiles meet.

use super::Cuda;
use super::arena::Block;
use super::error::Result;

/// As in `attention.cu`.
pub(super) const TILE: usize = 64;
/// Every share leaves a part of the keys' gradient to be written and summed, so none is cut shorter than this.
const FEWEST_TILES_IN_A_SHARE: usize = 4;

pub struct Tree {
    pub(super) tokens: usize,
    /// Each token's subtree's end, and zeros to fill the last tile.
    pub(super) ends: Block,
    /// For each tile of queries, the tiles of keys that it sees.
    pub(super) sights: Lists,
    /// For each tile of keys, the queries that see it, in runs of about equal work.
    pub(super) shares: Lists,
}

/// A list for each tile, one after another.
pub(super) struct Lists {
    pub starts: Block,
    pub items: Block,
    pub count: usize,
}

impl Tree {
    pub(super) fn new(cuda: &Cuda, subtree_ends: &[u32]) -> Result<Self> {
        let tokens = subtree_ends.len();
        assert!(subtree_ends.iter().zip(0..).all(|(&end, token)| token < end && end as usize <= tokens));
        let sights = sights(subtree_ends);
        let mean_sights = sights.iter().map(Vec::len).sum::<usize>().div_ceil(sights.len().max(1));
        let shares = shares(subtree_ends, mean_sights.max(FEWEST_TILES_IN_A_SHARE));
        let mut ends = subtree_ends.to_vec();
        ends.resize(tokens.next_multiple_of(TILE), 0);
        Ok(Self {
            tokens,
            ends: cuda.list(&ends)?,
            sights: Lists::new(cuda, &sights)?,
            shares: Lists::new(cuda, &shares)?,
        })
    }

    pub(super) fn tiles(&self) -> usize {
        self.tokens.div_ceil(TILE)
    }
}

impl Lists {
    fn new<T: bytemuck::Pod>(cuda: &Cuda, lists: &[Vec<T>]) -> Result<Self> {
        let (starts, items) = (starts_of(0, lists.iter().map(Vec::len)), lists.concat());
        Ok(Self { starts: cuda.list(&starts)?, items: cuda.list(&items)?, count: items.len() })
    }
}

/// Where lists of these lengths start when they follow one another from `first`, and where the last one ends.
pub(super) fn starts_of(first: usize, lengths: impl Iterator<Item = usize>) -> Vec<u32> {
    let ends = lengths.scan(first, |end, length| {
        *end += length;
        Some(*end)
    });
    [first].into_iter().chain(ends).map(|start| start as u32).collect()
}

/// For each tile of keys: its first token, where the queries that see all of it end, and where those that see
/// any of it do. Each key is seen by one run of queries that starts with itself, so these leave no gaps.
fn reaches(subtree_ends: &[u32]) -> impl Iterator<Item = [usize; 3]> {
    subtree_ends.chunks(TILE).enumerate().map(|(tile, ends)| {
        let (nearest, farthest) =
            ends.iter().fold((u32::MAX, 0), |(low, high), &end| (low.min(end), high.max(end)));
        [tile * TILE, nearest as usize, farthest as usize]
    })
}

/// As `Sight` in `attention.cu`.
fn sights(subtree_ends: &[u32]) -> Vec<Vec<[u32; 2]>> {
    let mut sights = vec![Vec::new(); subtree_ends.len().div_ceil(TILE)];
    for [first_key, all_until, any_until] in reaches(subtree_ends) {
        for first_query in (first_key..any_until).step_by(TILE) {
            let is_whole = first_query > first_key && first_query + TILE <= all_until;
            sights[first_query / TILE].push([first_key as u32, is_whole.into()]);
        }
    }
    sights
}

/// As `Share` in `attention.cu`.
fn shares(subtree_ends: &[u32], tiles_in_a_share: usize) -> Vec<Vec<[u32; 3]>> {
    let length = tiles_in_a_share * TILE;
    let of_tile = |[first_key, _, end]: [usize; 3]| {
        let share = |first: usize| [first_key, first, end.min(first + length)].map(|token| token as u32);
        (first_key..end).step_by(length).map(share).collect()
    };
    reaches(subtree_ends).map(of_tile).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_that_the_tree_masks_are_left_out() {
        // A prompt of one tile, with responses of two tiles and of one.
        let ends = [[256; 64], [192; 64], [192; 64], [256; 64]].concat();
        let expected =
            [vec![[0, 0]], vec![[0, 1], [64, 0]], vec![[0, 1], [64, 1], [128, 0]], vec![[0, 1], [192, 0]]];
        assert_eq!(sights(&ends), expected);
        assert_eq!(shares(&ends, 3)[..2], [vec![[0, 0, 192], [0, 192, 256]], vec![[64, 64, 192]]]);
    }
}
