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

    /// The sum over all ranks. Every rank adds in the same order, and so gets the same bits.
    pub fn sum(&self, own: f64) -> Result<f64> {
        Ok(self.gather(own)?.into_iter().sum())
    }

    /// Divides items among the ranks, and returns the indices of this rank's items in increasing order.
    ///
    /// Items are assigned from the costliest down, each to the rank with the least work so far.
    pub fn share(&self, costs: impl ExactSizeIterator<Item = usize>) -> Vec<usize> {
        if self.count() == 1 {
            return (0..costs.len()).collect();
        }
        let mut items: Vec<(usize, usize)> = costs.enumerate().collect();
        items.sort_by_key(|&(_, cost)| Reverse(cost));
        let mut loads = vec![0_usize; self.count()];
        let mut own = Vec::new();
        for (index, cost) in items {
            let least_loaded = (0..loads.len()).min_by_key(|&rank| loads[rank]).unwrap_or(0);
            loads[least_loaded] = loads[least_loaded].saturating_add(cost);
            if least_loaded == self.rank() {
                own.push(index);
            }
        }
        own.sort_unstable();
        own
    }

    /// Undoes `share`: takes this rank's items with their indices, and returns all ranks' items in order.
    pub fn reunite<T: Serialize + DeserializeOwned>(&self, own: Vec<(usize, T)>) -> Result<Vec<T>> {
        let mut all: Vec<(usize, T)> = self.gather(own)?.into_iter().flatten().collect();
        all.sort_by_key(|&(place, _)| place);
        Ok(all.into_iter().map(|(_, item)| item).collect())
    }
}

/// Turns the indices of rows into the indices of their items, where each row has `group` items.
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
