//! Files that have been found, with the slice of their rows that was asked for.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::reader::Reader;
use super::slice::Slice;
use crate::{BadRows, Error, Result, Row};

const MOST_NAMES_SHOWN: usize = 4;

#[derive(Clone, Debug)]
pub struct Selection {
    pub(super) split: String,
    pub(super) parts: Vec<Part>,
    /// About what was left out or had no effect. The user should see them.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) struct Part {
    pub files: Vec<PathBuf>,
    pub slice: Slice,
}

impl Selection {
    /// For fingerprints and the like. Reading these directly would lose the slice.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.parts.iter().flat_map(|part| &part.files).map(PathBuf::as_path)
    }

    /// The first few of its files, without the folder that they share.
    pub fn file_names(&self) -> String {
        let mut files: Vec<&Path> = self.files().collect();
        files.dedup();
        let mut folders = files.iter().take(1).flat_map(|file| file.ancestors().skip(1));
        let shared = folders.find(|folder| files.iter().all(|file| file.starts_with(folder)));
        let within = |file: &Path| file.strip_prefix(shared.unwrap_or(Path::new(""))).unwrap_or(file).into();
        list_of(&files.into_iter().map(within).collect::<Vec<_>>())
    }

    /// Whether its files alone don't say which rows it means.
    pub fn is_sliced(&self) -> bool {
        self.parts.iter().any(|part| !part.slice.is_whole())
    }

    /// Reads `values` as if they were the rows of each of its parts.
    pub fn read_values(&self, reader: &Reader, name: &str, values: &[Value]) -> Result<(Vec<Row>, BadRows)> {
        let indices = self.parts.iter().flat_map(|part| part.slice.range(values.len()));
        match reader.read_values_at(name, values, indices) {
            Err(Error::NoRows { path }) if self.is_sliced() => Err(self.takes_nothing(&path, values.len())),
            outcome => outcome,
        }
    }

    /// There is at least one row.
    pub fn read(&self, reader: &Reader) -> Result<(Vec<Row>, BadRows)> {
        let mut rows = Vec::new();
        let skipped = self.each_batch(reader, &mut |batch| {
            rows.extend(batch);
            Ok(())
        })?;
        Ok((rows, skipped))
    }

    /// As [`Reader::each_batch`]. A percentage or a negative bound takes a first pass, to count the rows.
    pub fn each_batch(
        &self,
        reader: &Reader,
        visit: &mut dyn FnMut(Vec<Row>) -> Result<()>,
    ) -> Result<BadRows> {
        let mut parts = Vec::new();
        for Part { files, slice } in &self.parts {
            // Counting its rows would use them up.
            if !slice.is_whole() && files.iter().any(|file| file.exists() && !file.is_file()) {
                return Err(Error::BadSplit {
                    split: self.split.clone(),
                    cause: "a pipe can't be sliced".into(),
                });
            }
            let range = match slice.fixed_range() {
                Some(range) => range,
                None => slice.range(reader.count(files)?),
            };
            parts.push((files.as_slice(), range));
        }
        match reader.each_batch_within(&parts, visit) {
            Err(Error::NoRows { path }) if self.is_sliced() => {
                Err(self.takes_nothing(&path, reader.count(&self.parts[0].files)?))
            }
            outcome => outcome,
        }
    }

    fn takes_nothing(&self, path: &Path, rows: usize) -> Error {
        let cause = format!("it takes none of the rows of {}, which number {rows}", path.display());
        Error::BadSplit { split: self.split.clone(), cause }
    }
}

/// The first few names, and how many more there are.
pub(super) fn list_of(files: &[PathBuf]) -> String {
    let names: Vec<_> = files.iter().take(MOST_NAMES_SHOWN).map(|file| file.to_string_lossy()).collect();
    match files.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
