//! From a data set's name to its rows.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use pistar_data::{BadRows, Reader, Renames, Row, Selection, Split};
use pistar_hub::{Kind, Repository, dataset_files};
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3;

use super::rows::Rows;
use super::scope::{EarlierRows, Scope};
use crate::config::{DataSource, DatasetSettings};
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
    /// With its slices, as the user wrote it.
    split: String,
    selection: Selection,
    in_memory: Option<Arc<[Value]>>,
    reader: Reader,
}

impl Dataset {
    /// `name` is a file, a folder, a pattern, a hub data set, an earlier stage, or rows that `scope` holds.
    pub fn find(
        name: &Path,
        usage: Usage,
        reading: &DatasetSettings,
        scope: &Scope,
        observers: &Observers,
    ) -> Result<Self> {
        Self::of_source(&DataSource::at(name), usage, reading, scope, observers)
    }

    /// The source's own config and split win over those of `reading`.
    pub(super) fn of_source(
        source: &DataSource,
        usage: Usage,
        reading: &DatasetSettings,
        scope: &Scope,
        observers: &Observers,
    ) -> Result<Self> {
        let (split, config, reader) = match usage {
            Usage::Training => (&*reading.dataset_train_split, &reading.dataset_config, reading.reader()),
            Usage::HeldOut => (&*reading.dataset_test_split, &reading.dataset_config, reading.reader()),
            Usage::Pretraining => {
                ("train", &None, Reader { skips_bad_rows: reading.skip_bad_rows, ..Reader::default() })
            }
        };
        let name = source.path.as_path();
        let split = source.split.as_deref().unwrap_or(split);
        let config = source.config.as_deref().or(config.as_deref());
        let reader = Reader { columns: source.columns.clone(), ..reader };

        let stage = scope.rows_of_stage(name)?;
        let in_memory = match stage {
            Some(EarlierRows::Pending(rows)) => Some(rows.clone()),
            _ => scope.datasets.get(name).cloned(),
        };
        let wanted: Split = split.parse()?;
        let (name, selection) = if in_memory.is_some() {
            let selection = wanted.select(|_| anyhow::Ok(Vec::new()))?;
            (describe(name, selection.is_sliced().then_some(split), None), selection)
        } else if let Some(EarlierRows::Finished(file)) = stage {
            let selection = wanted.find(Path::new(""), file)?;
            (describe(file, selection.is_sliced().then_some(split), None), selection)
        } else if let Some(repository) = on_hub(name, &scope.base) {
            let listener = |news| observers.download(news);
            let selection = wanted.select(|split| dataset_files(&repository, config, split, &listener))?;
            (describe(name, Some(split), Some(selection.file_names())), selection)
        } else {
            let name = with_config(name, config, &scope.base, observers);
            let selection = wanted.find(&scope.base, &name)?;
            let slice = selection.is_sliced().then_some(split);
            let files: BTreeSet<&Path> = selection.files().collect();
            let name = match files.first() {
                Some(only) if files.len() == 1 => describe(only, slice, None),
                _ => describe(&scope.base.join(name), slice, Some(selection.file_names())),
            };
            (name, selection)
        };
        for warning in &selection.warnings {
            observers.warn(warning);
        }
        let files = selection.files().map(PathBuf::from).collect();
        Ok(Self { name, files, split: split.into(), selection, in_memory, reader })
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
            Some(values) => self.selection.read_values(&self.reader, &self.name, values)?,
            None => self.selection.read(&self.reader)?,
        };
        Ok(Rows::new(self.name.clone(), rows, skipped, self.reader.skips_bad_rows))
    }

    /// Holds only a few megabytes of its files at once. Gives the rows that were skipped.
    pub fn each_batch(&self, visit: &mut dyn FnMut(Vec<Row>) -> pistar_data::Result<()>) -> Result<BadRows> {
        if self.in_memory.is_none() {
            return Ok(self.selection.each_batch(&self.reader, visit)?);
        }
        let rows = self.read()?;
        visit(rows.rows)?;
        Ok(rows.unread.malformed)
    }

    /// Tells whether the data has changed. `rows` are what `read` gave.
    pub fn fingerprint(&self, rows: &Rows) -> Result<String> {
        let contents = self.fingerprint_of_contents(rows)?;
        Ok(if self.selection.is_sliced() { format!("{contents} {}", self.split) } else { contents })
    }

    fn fingerprint_of_contents(&self, rows: &Rows) -> Result<String> {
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

impl DatasetSettings {
    pub fn reader(&self) -> Reader {
        let names = self.column.iter().map(|column| column.names());
        Reader {
            columns: None,
            renames: Renames(names.map(|(ours, theirs)| (ours.into(), theirs.into())).collect()),
            skips_bad_rows: self.skip_bad_rows,
            system_prompt: self.system_prompt.clone(),
            template_variables: self.chat_template_kwargs.clone().unwrap_or_default(),
        }
    }
}

/// As in `reviews (train[:90%]: a.jsonl, b.jsonl)`.
fn describe(name: &Path, split: Option<&str>, files: Option<String>) -> String {
    let details: Vec<&str> = split.into_iter().chain(files.as_deref()).collect();
    if details.is_empty() {
        return name.display().to_string();
    }
    format!("{} ({})", name.display(), details.join(": "))
}

/// In a local copy of a hub data set, a config is a folder.
fn with_config(name: &Path, config: Option<&str>, base: &Path, observers: &Observers) -> PathBuf {
    match config {
        Some(config) if base.join(name).join(config).is_dir() => return name.join(config),
        None | Some("default") => {}
        Some(config) => observers.warn(format!(
            "[[dataset_config]] has no effect on {}, which has no folder `{config}`",
            name.display()
        )),
    }
    name.into()
}

/// A name that could be either is taken as a local one.
fn on_hub(name: &Path, base: &Path) -> Option<Repository> {
    let repository = Repository::named(Kind::Dataset, name.to_str()?)?;
    let is_local =
        base.join(name).exists() || pistar_data::is_data_file(name) || repository.owner_is_a_folder_in(base);
    (!is_local).then_some(repository)
}
