//! The processes that share a run. Every whole-step statistic goes through here.

use std::cmp::Reverse;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

pub trait Ranks {
    /// This process's number, from 0.
    fn rank(&self) -> usize;

    fn count(&self) -> usize;

    /// Every rank's bytes, in order of rank. All ranks must call it.
    fn exchange(&self, own: &[u8]) -> Result<Vec<Vec<u8>>>;
}

impl dyn Ranks + '_ {
    /// Every rank's value, in order of rank.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        if self.count() == 1 {
            return Ok(vec![own]);
        }
        let all = self.exchange(&postcard::to_stdvec(&own).map_err(Error::external)?)?;
        all.iter().map(|bytes| postcard::from_bytes(bytes).map_err(Error::external)).collect()
    }

    /// Every rank adds in the same order, and so gets the same bits.
    pub fn sum(&self, own: f64) -> Result<f64> {
        Ok(self.gather(own)?.into_iter().sum())
    }

    /// The places of the items that this rank works on, in order. The costliest goes first, each to the rank
    /// that has least to do.
    pub fn share(&self, costs: impl ExactSizeIterator<Item = usize>) -> Vec<usize> {
        if self.count() == 1 {
            return (0..costs.len()).collect();
        }
        let mut items: Vec<(usize, usize)> = costs.enumerate().collect();
        items.sort_by_key(|&(_, cost)| Reverse(cost));
        let (mut loads, mut own) = (vec![0_usize; self.count()], Vec::new());
        for (place, cost) in items {
            let idlest = (0..loads.len()).min_by_key(|&rank| loads[rank]).unwrap_or(0);
            loads[idlest] = loads[idlest].saturating_add(cost);
            own.extend((idlest == self.rank()).then_some(place));
        }
        own.sort_unstable();
        own
    }

    /// Undoes `share`: all ranks' items, in the order of their places.
    pub fn reunite<T: Serialize + DeserializeOwned>(&self, own: Vec<(usize, T)>) -> Result<Vec<T>> {
        let mut all: Vec<(usize, T)> = self.gather(own)?.into_iter().flatten().collect();
        all.sort_by_key(|&(place, _)| place);
        Ok(all.into_iter().map(|(_, item)| item).collect())
    }
}

/// The places of some rows' items, where each row gives `group` of them.
pub(crate) fn in_groups(places: &[usize], group: usize) -> impl Iterator<Item = usize> {
    places.iter().flat_map(move |place| place * group..(place + 1) * group)
}

/// A run in one process.
pub struct Solo;

impl Ranks for Solo {
    fn rank(&self) -> usize {
        0
    }

    fn count(&self) -> usize {
        1
    }

    fn exchange(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(vec![own.to_vec()])
    }
}
