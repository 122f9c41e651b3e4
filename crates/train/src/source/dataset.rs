//! From a data set's name to its rows.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use pistar_data::{Reader, Renames, data_files};
use pistar_hub::{Kind, Repository};
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3;

use super::rows::Rows;
use super::scope::Scope;
use crate::config::Reading;
use crate::disk;
use crate::events::Observers;

/// What rows are for, which decides their split.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    Training,
    HeldOut,
    /// Another data set altogether, which the settings for reading don't describe.
    Pretraining,
}

/// A data set that has been found, and not yet read.
pub struct Dataset {
    /// As the run speaks of it.
    pub name: String,
    /// None, for rows in memory.
    pub files: Vec<PathBuf>,
    in_memory: Option<Arc<[Value]>>,
    pub reader: Reader,
}

impl Dataset {
    /// `name` is a file, a folder, a pattern, a hub data set, or rows that `scope` holds.
    pub fn find(
        name: &Path,
        usage: Usage,
        reading: &Reading,
        scope: &Scope,
        observers: &Observers,
    ) -> Result<Self> {
        let (split, config, columns) = match usage {
            Usage::Training => {
                (&*reading.dataset_train_split, reading.dataset_config.as_deref(), &*reading.column)
            }
            Usage::HeldOut => {
                (&*reading.dataset_test_split, reading.dataset_config.as_deref(), &*reading.column)
            }
            Usage::Pretraining => ("train", None, &[][..]),
        };
        let renames =
            columns.iter().map(|column| column.names()).map(|(ours, theirs)| (ours.into(), theirs.into()));
        let reader = Reader { renames: Renames(renames.collect()), skips_bad_rows: reading.skip_bad_rows };

        let in_memory = scope.datasets.get(name).cloned();
        let (name, files) = if in_memory.is_some() {
            (name.display().to_string(), Vec::new())
        } else if let Some(repository) = on_hub(name, &scope.base) {
            let files =
                pistar_hub::dataset_files(&repository, config, split, &|news| observers.download(news))?;
            (format!("{} ({split})", name.display()), files)
        } else {
            match data_files(&scope.base, name, split)? {
                files if files.len() == 1 => (files[0].display().to_string(), files),
                files => (format!("{} ({} files)", scope.base.join(name).display(), files.len()), files),
            }
        };
        Ok(Self { name, files, in_memory, reader })
    }

    pub fn refuse_as_output(&self, output: &Path) -> Result<()> {
        let real = output.canonicalize().ok();
        ensure!(
            real.is_none() || self.files.iter().all(|file| file.canonicalize().ok() != real),
            "the output {} is the input\nhint: write to another file",
            output.display()
        );
        Ok(())
    }

    pub fn read(&self) -> Result<Rows> {
        let (rows, skipped) = match &self.in_memory {
            Some(values) => self.reader.read_values(&self.name, values)?,
            None => self.reader.read(&self.files)?,
        };
        Ok(Rows::new(self.name.clone(), rows, skipped, self.reader.skips_bad_rows))
    }

    /// Tells whether the data has changed. `rows` are what `read` gave.
    pub fn fingerprint(&self, rows: &Rows) -> Result<String> {
        let mut hasher = Xxh3::new();
        if let Some(values) = &self.in_memory {
            for value in values.iter() {
                hasher.update(value.to_string().as_bytes());
            }
        } else if self.files.iter().all(|file| file.is_file()) {
            return disk::fingerprint(&self.files);
        } else {
            // A pipe can't be read twice.
            for row in &rows.rows {
                hasher.update(row.fingerprint_text().as_bytes());
            }
        }
        Ok(format!("rows:{:032x}", hasher.digest128()))
    }
}

/// A name that could be either is taken as a local one.
fn on_hub(name: &Path, base: &Path) -> Option<Repository> {
    let repository = Repository::named(Kind::Dataset, name.to_str()?)?;
    let is_local =
        base.join(name).exists() || pistar_data::is_data_file(name) || repository.owner_is_a_folder_in(base);
    (!is_local).then_some(repository)
}
