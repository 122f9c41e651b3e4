//! What the hub says about one commit of a repository.

use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use serde_json::Value;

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

    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.siblings.iter().map(|sibling| sibling.rfilename.as_str()).filter(|file| stays_inside(file))
    }

    pub fn has(&self, file: &str) -> bool {
        self.files().any(|listed| listed == file)
    }
}

/// For names from the hub that become paths.
pub(crate) fn stays_inside(name: &str) -> bool {
    !name.is_empty() && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}
