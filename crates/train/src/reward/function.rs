//! The one trait of rewards.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use pistar_data::Row;

use super::completion::Completion;
use super::context::RewardContext;

pub trait RewardFunction: Send + Sync {
    /// One value for each completion, or `None` where the reward doesn't apply to it. The batch is never empty.
    ///
    /// An error ends the run, and stays among the causes of the run's error with its own type.
    fn score(&self, completions: &[Completion], context: &mut RewardContext) -> Result<Vec<Option<f64>>>;

    /// What its metrics are named after.
    fn label(&self) -> String;

    /// Sees every row before any is scored, and refuses one that it could not score, whatever the response.
    fn check(&self, _row: &Row) -> Result<()> {
        Ok(())
    }

    /// Whether it can only read a response as a policy's tokens.
    fn needs_policy(&self) -> bool {
        false
    }

    /// The file that it is written in, which a run fingerprints.
    fn file(&self) -> Option<&Path> {
        None
    }
}

/// Rewards that a program supplies, by the name that the setting `reward` gives them.
pub type SuppliedRewards = BTreeMap<String, Arc<dyn RewardFunction>>;
