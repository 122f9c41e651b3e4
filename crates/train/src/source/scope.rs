//! What the names of models and data sets refer to.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use pistar_data::TokenizerChanges;
use pistar_model::Head;
use serde_json::Value;

/// The default has the working folder as its base, and nothing else.
#[derive(Clone, Default)]
pub struct Scope {
    /// What relative paths start from.
    pub base: PathBuf,
    /// What `stage:NAME` can name.
    pub stages: BTreeMap<String, EarlierStage>,
    /// Rows in memory, by the name that a setting gives them.
    pub datasets: BTreeMap<PathBuf, Arc<[Value]>>,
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
