//! Telling whether rewards have changed since a run began.

use std::path::PathBuf;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_128;

use super::set::{RewardKind, RewardSet};
use super::sum::WeightedReward;
use crate::disk;
use crate::source::ModelFiles;

impl RewardSet {
    /// The classifiers, and the judges that run in this process.
    pub fn all_models(&self) -> impl Iterator<Item = &ModelFiles> {
        self.terms.iter().filter_map(|term| model_of(&term.source))
    }

    /// `None` where their names say all, or where one is yet to be trained.
    pub fn fingerprint(&self) -> Result<Option<String>> {
        let files_of = |term: &WeightedReward<RewardKind>| match &term.source {
            RewardKind::Function(function) => Vec::from_iter(function.file().map(PathBuf::from)),
            other => model_of(other).map_or_else(Vec::new, ModelFiles::files),
        };
        let files = Vec::from_iter(self.terms.iter().flat_map(files_of));
        let has_contents = !files.is_empty() || self.judges().next().is_some();
        if !has_contents || self.all_models().any(|model| model.is_stand_in) {
            return Ok(None);
        }
        let names = Vec::from_iter(self.terms.iter().map(name_beyond_contents)).join(" ");
        Ok(Some(disk::fingerprint(&files)? + names.trim_end()))
    }
}

fn model_of(reward: &RewardKind) -> Option<&ModelFiles> {
    match reward {
        RewardKind::Model(model) => Some(&model.files),
        RewardKind::Judge(judge) => judge.local_model(),
        RewardKind::Function(_) => None,
    }
}

/// The part of a reward's identity that its files' hash misses: the class, the function's name or the pattern.
/// Stored fingerprints hold this, so it must not change.
fn name_beyond_contents(term: &WeightedReward<RewardKind>) -> String {
    match &term.source {
        RewardKind::Model(model) if model.class == 0 => String::new(),
        RewardKind::Model(model) => format!("#{}", model.class),
        RewardKind::Function(function) if function.file().is_some() => format!(":{}", function.label()),
        RewardKind::Function(_) => term.name.clone(),
        RewardKind::Judge(judge) => format!(":{:032x}", xxh3_128(judge.identity().as_bytes())),
    }
}
