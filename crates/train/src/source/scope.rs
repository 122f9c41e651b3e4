//! What the names of models and data sets refer to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use pistar_data::TokenizerChanges;
use pistar_model::Head;
use serde_json::Value;

pub const STAGE_PREFIX: &str = "stage:";

/// The default has the working folder as its base, and nothing else.
#[derive(Clone, Default)]
pub struct Scope {
    /// What relative paths start from.
    pub base: PathBuf,
    /// What `stage:NAME` can name as a model.
    pub stages: BTreeMap<String, EarlierStage>,
    /// What it can name as data.
    pub stage_rows: BTreeMap<String, EarlierRows>,
    /// Rows in memory, by the name that a setting gives them.
    pub datasets: BTreeMap<PathBuf, Arc<[Value]>>,
}

impl Scope {
    /// `None` for a name that is no stage's. Outside a recipe, a file may have any name.
    pub(super) fn rows_of_stage(&self, name: &Path) -> Result<Option<&EarlierRows>> {
        let stage = name.to_str().and_then(|name| name.strip_prefix(STAGE_PREFIX));
        let Some(stage) = stage.filter(|_| !self.base.join(name).exists()) else { return Ok(None) };
        self.stage_rows.get(stage).map(Some).ok_or_else(|| {
            let earlier: String = self.stage_rows.keys().map(|stage| format!("stage:{stage}, ")).collect();
            anyhow!("`stage:{stage}` is not an earlier stage that writes rows\nhint: give {earlier}a file or a hub name")
        })
    }

    /// Whether the name is that of a stage whose rows are yet to be written.
    pub fn has_pending_rows(&self, name: &Path) -> bool {
        matches!(self.rows_of_stage(name), Ok(Some(EarlierRows::Pending(_))))
    }

    /// Where a model's name would be a folder.
    pub fn folder_of(&self, name: &str) -> PathBuf {
        match name.strip_prefix(STAGE_PREFIX).and_then(|stage| self.stages.get(stage)) {
            Some(EarlierStage::Finished(folder)) => folder.clone(),
            _ => self.base.join(name),
        }
    }
}

#[derive(Clone)]
pub enum EarlierRows {
    /// The file.
    Finished(PathBuf),
    /// Rows of the same shape, with the same prompts, stand in until then.
    Pending(Arc<[Value]>),
}

#[derive(Clone)]
pub enum EarlierStage {
    Finished(PathBuf),
    /// Its model will have the tokenizer and the shape of its origin, which stands in for it until then.
    Pending {
        origin: Origin,
        head: Head,
    },
}

/// The model that a stage starts from.
#[derive(Clone, Default)]
pub struct Origin {
    pub folder: PathBuf,
    pub tokenizer_changes: TokenizerChanges,
}
