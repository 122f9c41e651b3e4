//! What the hub says about one commit of a repository.

use std::fs;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::repository::Repository;

/// Beside a data set's snapshots, so that its splits can be told apart offline.
const LISTINGS: &str = "pistar-listings";

#[derive(Deserialize, Serialize)]
pub(crate) struct Listing {
    pub sha: String,
    siblings: Vec<Sibling>,
    /// False, or how access is granted.
    #[serde(default)]
    pub gated: Value,
    #[serde(default, rename = "cardData")]
    pub card: Value,
}

#[derive(Deserialize, Serialize)]
struct Sibling {
    rfilename: String,
}

impl Listing {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().filter(|listing: &Self| stays_inside(&listing.sha))
    }

    /// The listing that was saved for the snapshot in `folder`.
    pub fn cached(repository: &Repository, folder: &Path) -> Option<Self> {
        let path = repository.root().join(LISTINGS).join(folder.file_name()?);
        Self::parse(&fs::read(path).ok()?)
    }

    pub fn save(&self, repository: &Repository) -> Result<()> {
        let folder = repository.root().join(LISTINGS);
        let write = || {
            fs::create_dir_all(&folder)?;
            fs::write(folder.join(&self.sha), serde_json::to_vec(self)?)
        };
        write().map_err(|cause| Error::Write { folder, cause })
    }

    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.siblings.iter().map(|sibling| sibling.rfilename.as_str()).filter(|file| stays_inside(file))
    }

    pub fn has(&self, file: &str) -> bool {
        self.files().any(|listed| listed == file)
    }
}

/// For names from the hub that become paths.
pub(crate) fn stays_inside(name: &str) -> bool {
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}
