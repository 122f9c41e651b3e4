//! The name of a model or a data set on the hub, and its place in the cache.

use std::fs;
use std::path::{Path, PathBuf};

use hf_hub::{CacheRepo, Repo, RepoType};

use crate::environment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Model,
    Dataset,
}

impl Kind {
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Dataset => "data set",
        }
    }

    /// What a name would be if it were on this machine.
    pub(crate) fn local_form(self) -> &'static str {
        match self {
            Self::Model => "a folder",
            Self::Dataset => "a file",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Repository {
    pub(crate) kind: Kind,
    pub name: String,
    pub(crate) revision: String,
}

impl Repository {
    /// `name` or `owner/name`, by the hub's rules, and perhaps `@revision`.
    pub fn named(kind: Kind, text: &str) -> Option<Self> {
        let (name, revision) = text.split_once('@').unwrap_or((text, "main"));
        let is_part = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_valid =
            name.split('/').count() <= 2 && name.split('/').chain(revision.split('/')).all(is_part);
        is_valid.then(|| Self { kind, name: name.into(), revision: revision.into() })
    }

    /// `runs/sfr` has the form of a hub name, but beside a folder called `runs` it is a typing mistake.
    pub fn owner_is_a_folder_in(&self, base: &Path) -> bool {
        self.name.split_once('/').is_some_and(|(owner, _)| base.join(owner).is_dir())
    }

    pub(crate) fn in_cache(&self) -> CacheRepo {
        environment::cache().repo(self.repo())
    }

    /// The folder in the cache that holds all of its revisions.
    pub(crate) fn root(&self) -> PathBuf {
        environment::cache().path().join(self.repo().folder_name())
    }

    /// The revision's folder, however much of it is there.
    pub(crate) fn cached(&self) -> Option<PathBuf> {
        let reference = self.root().join("refs").join(&self.revision);
        let commit = fs::read_to_string(reference).unwrap_or(self.revision.clone());
        Some(self.in_cache().pointer_path(commit.trim())).filter(|folder| folder.is_dir())
    }

    fn repo(&self) -> Repo {
        let kind = match self.kind {
            Kind::Model => RepoType::Model,
            Kind::Dataset => RepoType::Dataset,
        };
        Repo::with_revision(self.name.clone(), kind, self.revision.clone())
    }
}
