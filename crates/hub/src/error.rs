//! What can go wrong. Each message is the cause, then the remedy on a line that starts with `hint: `.

use std::io;
use std::path::PathBuf;

use crate::repository::Kind;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{name} is neither {} nor in the cache at {cache}, and {variable} is set\n\
         hint: check the name, or unset {variable} to download it",
        kind.local_form()
    )]
    Offline { name: String, kind: Kind, cache: PathBuf, variable: &'static str },

    #[error(
        "the copy of {name} in {cache} lacks {file}, and {variable} is set\n\
         hint: unset {variable} to download the rest"
    )]
    Incomplete { name: String, file: String, cache: PathBuf, variable: &'static str },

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

    #[error(
        "{name} is not {}, and the hub at {endpoint} gives no such {} without a token (http status: 401)\n\
         hint: {CHECK_NAME}",
        kind.local_form(),
        kind.noun()
    )]
    NoToken { name: String, kind: Kind, endpoint: String },

    #[error(
        "the hub at {endpoint} refused the token in {place} for {name} (http status: {status})\n\
         hint: it may be mistyped, expired or not allowed to read this; set HF_TOKEN to another, or run `hf auth login`"
    )]
    TokenRefused { name: String, endpoint: String, place: String, status: u16 },

    #[error("{endpoint} doesn't answer as the hub does\nhint: check HF_ENDPOINT")]
    NotAHub { endpoint: String },

    #[error(
        "{name} is gated: its owner lets in only those who ask\nhint: accept its terms at {page}, and {}",
        if *has_token { "use that account's token" } else { "set HF_TOKEN to your token" }
    )]
    Gated { name: String, page: String, has_token: bool },

    #[error(
        "the hub lists {file} of {name}, but doesn't have it\nhint: check HF_ENDPOINT, or give a local copy"
    )]
    FileNotFound { name: String, file: String },

    #[error("can't download {file} of {name}: {cause}\nhint: {CHECK_NETWORK}")]
    Download { name: String, file: String, cause: String },

    #[error(
        "can't write to {folder}: {cause}\nhint: check the free disk space and the permissions, or set HF_HOME to another folder"
    )]
    Write { folder: PathBuf, cause: io::Error },

    #[error("{name} has no {file}\nhint: save the model to a folder with transformers")]
    MissingFile { name: String, file: &'static str },

    #[error("{path} names a file outside its folder\nhint: save the model again with transformers")]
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

    #[error(transparent)]
    Data(#[from] pistar_data::Error),
}

impl Error {
    /// Whether the hub said nothing about which files the repository has.
    pub(crate) fn is_unanswered(&self) -> bool {
        matches!(
            self,
            Self::Offline { .. }
                | Self::Unreachable { .. }
                | Self::NotAHub { .. }
                | Self::NotFound { .. }
                | Self::NoToken { .. }
                | Self::TokenRefused { .. }
        )
    }

    /// Whether another commit might have what this one lacks.
    pub(crate) fn is_absence(&self) -> bool {
        matches!(
            self,
            Self::NotFound { .. }
                | Self::FileNotFound { .. }
                | Self::MissingFile { .. }
                | Self::NoConfig { .. }
                | Self::NoSplit { .. }
        )
    }
}

const CHECK_NAME: &str = "check the name; if it is private, set HF_TOKEN to a token that may read it";
const CHECK_NETWORK: &str = "check the network and HF_ENDPOINT, or give a local copy";

fn with_revision(revision: &str) -> String {
    if revision == "main" { String::new() } else { format!(" with the revision {revision}") }
}

fn its_splits(splits: &[String]) -> String {
    if splits.is_empty() { String::new() } else { format!("; its splits are {}", splits.join(", ")) }
}
