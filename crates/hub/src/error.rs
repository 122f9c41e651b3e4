//! What can go wrong. Each message is the cause, then the remedy on a line that starts with `hint: `.

use std::io;
use std::path::PathBuf;

use crate::repository::Kind;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{name} is neither {} nor in the cache at {cache}, and HF_HUB_OFFLINE is set\n\
         hint: check the name, or unset HF_HUB_OFFLINE to download it",
        kind.local_form()
    )]
    Offline { name: String, kind: Kind, cache: PathBuf },

    #[error(
        "{name} is not {}, and the hub at {endpoint} has no such {}{} ({cause})\nhint: {CHECK_NAME}",
        kind.local_form(),
        kind.noun(),
        with_revision(revision)
    )]
    NotFound { name: String, kind: Kind, revision: String, endpoint: String, cause: String },

    #[error(
        "{name} is not {}, and the hub at {endpoint} can't be reached ({cause})\nhint: {CHECK_NETWORK}",
        kind.local_form()
    )]
    Unreachable { name: String, kind: Kind, endpoint: String, cause: String },

    #[error("{endpoint} doesn't answer as the hub does\nhint: check HF_ENDPOINT")]
    NotAHub { endpoint: String },

    #[error(
        "{name} is gated: its owner lets in only those who ask\nhint: accept its terms at {page}, and {}",
        if *has_token { "use that account's token" } else { "set HF_TOKEN to your token" }
    )]
    Gated { name: String, page: String, has_token: bool },

    #[error("can't download {file} of {name}: {cause}\nhint: {remedy}")]
    Download { name: String, file: String, cause: String, remedy: &'static str },

    #[error("can't write to {folder}: {cause}")]
    Write { folder: PathBuf, cause: io::Error },

    #[error("{name} has no {file}\nhint: save the model to a folder with transformers")]
    MissingFile { name: String, file: &'static str },

    #[error("{path} is damaged")]
    DamagedIndex { path: PathBuf },

    #[error("{name} has the configs {}\nhint: choose one with [[dataset_config]]", configs.join(", "))]
    NoConfig { name: String, configs: Vec<String> },

    #[error(
        "{name} has no data files of the split `{split}`{}\n\
         hint: choose with [[dataset_config]], and [[dataset_train_split]] or [[dataset_test_split]]",
        its_splits(splits)
    )]
    NoSplit { name: String, split: String, splits: Vec<String> },

    #[error(transparent)]
    Model(#[from] pistar_model::Error),
}

pub(crate) const CHECK_NAME: &str =
    "check the name; if it is private, set HF_TOKEN to a token that may read it";
pub(crate) const CHECK_NETWORK: &str = "check the network and HF_ENDPOINT, or give a local copy";
pub(crate) const CHECK_DISK: &str = "check the network and the free disk space, and try again";

fn with_revision(revision: &str) -> String {
    if revision == "main" { String::new() } else { format!(" with the revision {revision}") }
}

fn its_splits(splits: &[String]) -> String {
    if splits.is_empty() { String::new() } else { format!("; its splits are {}", splits.join(", ")) }
}
