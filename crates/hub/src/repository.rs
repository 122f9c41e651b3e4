//! The name of a model or a data set on the hub.

use std::env;
use std::path::Path;

use crate::environment::Environment;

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

    /// As the hub's API and the cache spell it.
    pub(crate) fn plural(self) -> &'static str {
        match self {
            Self::Model => "models",
            Self::Dataset => "datasets",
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
    pub(crate) environment: Environment,
}

impl Repository {
    /// `name` or `owner/name`, by the hub's rules, and perhaps `@revision`.
    pub fn named(kind: Kind, text: &str) -> Option<Self> {
        Self::named_with(kind, text, &|name| env::var(name).ok())
    }

    /// Takes the hub's settings from `variables` in place of the process's environment.
    pub fn named_with(kind: Kind, text: &str, variables: &dyn Fn(&str) -> Option<String>) -> Option<Self> {
        let (name, revision) = text.split_once('@').unwrap_or((text, "main"));
        let is_part = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_valid =
            name.split('/').count() <= 2 && name.split('/').chain(revision.split('/')).all(is_part);
        let environment = Environment::read(variables, kind == Kind::Dataset);
        is_valid.then(|| Self { kind, name: name.into(), revision: revision.into(), environment })
    }

    /// `runs/sfr` has the form of a hub name, but beside a folder called `runs` it is a typing mistake.
    pub fn owner_is_a_folder_in(&self, base: &Path) -> bool {
        self.name.split_once('/').is_some_and(|(owner, _)| base.join(owner).is_dir())
    }

    /// Its address in a browser.
    pub(crate) fn page(&self) -> String {
        let section = match self.kind {
            Kind::Model => "",
            Kind::Dataset => "datasets/",
        };
        format!("{}/{section}{}", self.environment.endpoint, self.name)
    }
}
