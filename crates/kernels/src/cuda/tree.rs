//! A prefix tree as tiles of tokens, and which tiles meet.

use std::sync::OnceLock;

use super::Cuda;
use super::arena::Block;
use super::tiling::TILE;
use crate::error::cuda::Result;
use crate::{Heads, Reach};

/// Several times what a large card runs at once, so that the last to finish keep it waiting little.
const BLOCKS_OF_SHARES: usize = 2048;
/// Every share leaves a part of the keys' gradient to be written and summed, so none is cut to fewer tiles than this,
/// counted over its query heads.
const FEWEST_TILES_IN_A_SHARE: usize = 8;

pub struct Tree {
    pub(super) tokens: usize,
    /// For each token, and zeros to fill the last tile.
    pub(super) places: Block,
    /// For each tile of queries, the tiles of keys that it sees.
    pub(super) sights: Lists,
    meetings: Vec<Meeting>,
    /// Made for the first backward pass.
    shares: OnceLock<Lists>,
}

/// A list for each tile, one after another.
pub(super) struct Lists {
    pub starts: Block,
    pub items: Block,
    pub count: usize,
}

/// As in `attention.cu`: a token is seen by the queries from `first` up to `end` that lie less deep than `limit`.
#[derive(Clone, Copy)]
struct Place {
    first: u32,
    end: u32,
    depth: u32,
    limit: u32,
}

/// A tile of keys and one of queries, of which some see some. Tiles are named by their first token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Meeting {
    keys: u32,
    queries: u32,
    /// Whether all see all, so that nothing needs masking.
    is_whole: bool,
}

impl Tree {
    pub(super) fn new(cuda: &Cuda, subtree_ends: &[u32], reach: Reach) -> Result<Self> {
        let tokens = subtree_ends.len();
        let places = places(subtree_ends, reach);
        let tiles = tokens.div_ceil(TILE);
        let meetings = meetings(&places);
        let mut sights = vec![Vec::new(); tiles];
        for &Meeting { keys, queries, is_whole } in &meetings {
            sights[queries as usize / TILE].push([keys, is_whole.into()]);
        }
        let mut places: Vec<[u32; 4]> =
            places.iter().map(|at| [at.first, at.end, at.depth, at.limit]).collect();
        places.resize(tiles * TILE, [0; 4]);
        Ok(Self {
            tokens,
            places: cuda.list(&places)?,
            sights: Lists::new(cuda, &sights)?,
            meetings,
            shares: OnceLock::new(),
        })
    }

    /// For each tile of keys, the queries that see it, in runs of about equal work.
    pub(super) fn shares(&self, cuda: &Cuda, heads: Heads) -> Result<&Lists> {
        if let Some(shares) = self.shares.get() {
            return Ok(shares);
        }
        let shortest = FEWEST_TILES_IN_A_SHARE.div_ceil(heads.query / heads.key_value);
        let longest = (self.meetings.len() * heads.key_value).div_ceil(BLOCKS_OF_SHARES).max(shortest);
        let runs = self.meetings.chunk_by(|a, b| a.keys == b.keys && a.queries + TILE as u32 == b.queries);
        let mut shares = vec![Vec::new(); self.tiles()];
        for share in runs.flat_map(|run| run.chunks(longest)) {
            let Meeting { keys, queries, .. } = share[0];
            shares[keys as usize / TILE].push([keys, queries, queries + (share.len() * TILE) as u32]);
        }
        let shares = Lists::new(cuda, &shares)?;
        Ok(self.shares.get_or_init(|| shares))
    }

    pub(super) fn tiles(&self) -> usize {
        self.tokens.div_ceil(TILE)
    }
}

impl Lists {
    fn new<T: bytemuck::Pod>(cuda: &Cuda, lists: &[Vec<T>]) -> Result<Self> {
        let starts = starts_of(0, lists.iter().map(Vec::len));
        let items = lists.concat();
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

fn places(subtree_ends: &[u32], reach: Reach) -> Vec<Place> {
    let mut path: Vec<u32> = Vec::new();
    let place = |(token, &end): (u32, &u32)| {
        assert!(token < end && end as usize <= subtree_ends.len());
        while path.pop_if(|ancestor| subtree_ends[*ancestor as usize] <= token).is_some() {}
        let depth = path.len() as u32;
        path.push(token);
        let (first, end, limit) = match reach {
            Reach::Ancestors => (token, end, u32::MAX),
            Reach::Window(tokens) => {
                (token, end, depth.saturating_add(tokens.try_into().unwrap_or(u32::MAX)))
            }
            Reach::WholeSequence => (path[0], end, u32::MAX),
            Reach::Around(tokens) => (
                path[0].max(token.saturating_sub(tokens as u32)),
                end.min(token + 1 + tokens as u32),
                u32::MAX,
            ),
        };
        Place { first, end, depth, limit }
    };
    (0..).zip(subtree_ends).map(place).collect()
}

/// In the order of their keys, and then of their queries.
fn meetings(places: &[Place]) -> Vec<Meeting> {
    let bounds = |tile: &[Place], pick: fn(u32, u32) -> u32| {
        tile.iter().fold(tile[0], |a, b| Place {
            first: pick(a.first, b.first),
            end: pick(a.end, b.end),
            depth: pick(a.depth, b.depth),
            limit: pick(a.limit, b.limit),
        })
    };
    let tiles: Vec<[Place; 2]> =
        places.chunks(TILE).map(|tile| [bounds(tile, u32::min), bounds(tile, u32::max)]).collect();
    let mut meetings = Vec::new();
    let side = TILE as u32;
    for (keys, [least, most]) in (0..).step_by(TILE).zip(&tiles) {
        for queries in (least.first / side * side..most.end).step_by(TILE) {
            let [shallowest, deepest] = tiles[queries as usize / TILE].map(|bound| bound.depth);
            let all_in_reach = most.first <= queries && queries + side <= least.end && deepest < least.limit;
            if shallowest < most.limit {
                meetings.push(Meeting {
                    keys,
                    queries,
                    is_whole: all_in_reach && (keys + side) as usize <= places.len(),
                });
            }
        }
    }
    meetings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_that_are_masked_are_left_out() {
        let met = |ends: &[u32], reach| -> Vec<(u32, u32, bool)> {
            meetings(&places(ends, reach))
                .iter()
                .map(|at| (at.keys / 64, at.queries / 64, at.is_whole))
                .collect()
        };
        // A prompt of one tile, with responses of two tiles and of one.
        let tree = [[256; 64], [192; 64], [192; 64], [256; 64]].concat();
        let yes = true;
        let no = false;
        assert_eq!(
            met(&tree, Reach::Ancestors),
            [
                (0, 0, no),
                (0, 1, yes),
                (0, 2, yes),
                (0, 3, yes),
                (1, 1, no),
                (1, 2, yes),
                (2, 2, no),
                (3, 3, no)
            ]
        );
        assert_eq!(met(&tree, Reach::Window(9))[..4], [(0, 0, no), (0, 1, no), (0, 3, no), (1, 1, no)]);
        assert_eq!(met(&[100; 100], Reach::WholeSequence), [(0, 0, yes), (0, 1, no), (1, 0, no), (1, 1, no)]);
    }
}
