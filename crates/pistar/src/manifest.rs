//! recipe.json: the stages of the recipe that last ran in a folder, and how far it got.

use std::fs;
use std::path::Path;

use anyhow::Result;
use pistar_train::disk;
use pistar_train::folder::Status;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const MANIFEST: &str = "recipe.json";
const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format_version: u64,
    pub status: Status,
    pub stages: Vec<ListedStage>,
    /// How many of them are finished. The folders of later ones may hold what an earlier run of the recipe left.
    pub finished: usize,
    pub warnings: Vec<String>,
    /// Why the next stage failed.
    pub error: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ListedStage {
    /// Of its folder.
    pub name: String,
    pub method: String,
    pub round: Option<Round>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Round {
    /// From 1.
    pub number: usize,
    /// The stage's name in the recipe, which it has in every round.
    pub stage: String,
}

impl Manifest {
    pub fn new(stages: Vec<ListedStage>, warnings: Vec<String>) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            status: Status::Running,
            stages,
            finished: 0,
            warnings,
            error: None,
        }
    }

    /// `None` for a folder that no recipe ran in, or only one of the first release.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let json: Option<Value> =
            fs::read(folder.join(MANIFEST)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let json = json.unwrap_or_default();
        disk::require_known_format(&json, FORMAT_VERSION, folder.display())?;
        Ok(serde_json::from_value(json).ok())
    }

    /// Refuses a file of that name that is the user's.
    pub fn check_replaceable(folder: &Path) -> Result<()> {
        let path = folder.join(MANIFEST);
        anyhow::ensure!(
            Self::read(folder)?.is_some() || !path.exists(),
            "{} is not pistar's, so it is left as it is\nhint: choose another --output",
            path.display()
        );
        Ok(())
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        disk::create_folder(folder)?;
        disk::replace(&folder.join(MANIFEST), serde_json::to_string_pretty(self)? + "\n")
    }
}
