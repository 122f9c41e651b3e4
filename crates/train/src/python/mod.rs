//! The way to users' Python functions. Each file or module has one worker, which lives as long as the run.

mod group;
mod link;
mod worker;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

pub use self::link::{Interpreter, PythonLink};
pub(crate) use self::worker::UNREADABLE;
use self::worker::Worker;

/// Where a function is defined.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PythonSource {
    File(PathBuf),
    /// One that the interpreter can import.
    Module(String),
}

impl PythonSource {
    /// The source and the function of `file.py:function` or `some.module:function`.
    pub fn in_name<'a>(name: &'a str, base: &Path) -> Option<(Self, &'a str)> {
        if let Some((stem, function)) = name.rsplit_once(".py:") {
            return Some((Self::File(base.join(format!("{stem}.py"))), function));
        }
        let (module, function) = name.split_once(':')?;
        let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_');
        let is_import = module != "stage" && module.split('.').chain([function]).all(is_word);
        (is_import && !base.join(name).exists()).then(|| (Self::Module(module.into()), function))
    }

    pub fn file(&self) -> Option<&Path> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    /// As the worker is told of it.
    pub fn argument(&self) -> &Path {
        match self {
            Self::File(file) => file,
            Self::Module(module) => Path::new(module),
        }
    }

    /// The same however a file's path was spelt. `setting` is the one that names it.
    pub fn canonical(&self, setting: &str) -> Result<Self> {
        let Self::File(file) = self else { return Ok(self.clone()) };
        let canonical = file.canonicalize().ok().filter(|path| path.is_file());
        canonical.map(Self::File).with_context(|| {
            format!(
                "there is no file {}\nhint: check the path before the colon in [[{setting}]]",
                file.display()
            )
        })
    }
}

/// The workers that have been started, by their canonical source.
#[derive(Default)]
pub struct PythonWorkers(BTreeMap<PythonSource, PythonLink>);

impl PythonWorkers {
    /// Starts it unless it is running. `timeout` is for each answer.
    pub(crate) fn worker_for(
        &mut self,
        source: &PythonSource,
        setting: &str,
        python: &Path,
        timeout: Duration,
    ) -> Result<PythonLink> {
        Ok(match self.0.entry(source.canonical(setting)?) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                place.insert(PythonLink::new(Worker::start(python, source.argument(), timeout)?)).clone()
            }
        })
    }
}
