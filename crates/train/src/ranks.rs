//! Keeping the processes of one run in step, so that a failure in one is a failure in all.

use anyhow::{Result, anyhow, bail};
use pistar_methods::Ranks;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Waits for all ranks, and gives back this rank's outcome, or an error if any other rank has one.
pub fn fail_together<T>(ranks: &dyn Ranks, own: Result<T>) -> Result<T> {
    let failures = ranks.gather(own.as_ref().err().map(|error| format!("{error:#}")))?;
    match failures.into_iter().flatten().next() {
        Some(message) if own.is_ok() => Err(anyhow!(message)),
        _ => own,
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
