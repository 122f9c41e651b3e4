//! Keeping the processes of one run in step, so that a failure in one is a failure in all.

use anyhow::{Result, anyhow, bail};
use pistar_methods::Ranks;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Waits for all ranks, and gives all their values in order of rank, or an error if any of them has one.
pub fn together<T: Serialize + DeserializeOwned>(ranks: &dyn Ranks, own: Result<T>) -> Result<Vec<T>> {
    let (message, own_error) = match own {
        Ok(value) => (Ok(value), None),
        Err(error) => (Err(format!("{error:#}")), Some(error)),
    };
    let outcomes = ranks.gather(message)?;
    match own_error {
        Some(error) => Err(error),
        None => outcomes.into_iter().collect::<Result<_, _>>().map_err(|text| anyhow!(text)),
    }
}

/// Refuses a run whose ranks don't agree about `what`.
pub fn require_same<T: Serialize + DeserializeOwned + PartialEq>(
    ranks: &dyn Ranks,
    own: T,
    what: &str,
    remedy: &str,
) -> Result<()> {
    let values = ranks.gather(own)?;
    match values.iter().position(|value| *value != values[0]) {
        Some(rank) => bail!("rank {rank} and rank 0 differ in {what}\nhint: {remedy}"),
        None => Ok(()),
    }
}
