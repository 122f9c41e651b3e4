//! Which files on this machine a name means.

use std::fs;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use serde_json::Value;

use super::format::Format;
use super::split_files::SplitFiles;
use crate::{Error, Result};

const AS_IN_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    Pattern::new(pattern).is_ok_and(|pattern| pattern.matches_with(name, AS_IN_A_SHELL))
}

/// The file itself, a folder's files of that split, or a pattern's matches: at least one, in order. `name` is
/// relative to `base`.
pub(super) fn find_files(base: &Path, name: &Path, split: &str) -> Result<SplitFiles> {
    let path = base.join(name);
    let is_pattern = name.to_str().is_some_and(|name| name.contains(['*', '?', '[']));
    let mut found = if path.is_dir() {
        in_folder(&path, split)?
    } else if is_pattern && !path.exists() {
        SplitFiles { files: matches(base, name)?, ..SplitFiles::default() }
    } else {
        SplitFiles { files: vec![path.clone()], ..SplitFiles::default() }
    };
    if found.files.is_empty() {
        return Err(Error::NoFiles { path, split: split.into(), splits: found.splits });
    }
    if !path.is_dir() && !SplitFiles::is_usual(split) {
        found.warnings.push(format!(
            "{} is not a folder, so the split's name `{split}` chooses nothing",
            path.display()
        ));
    }
    Ok(found)
}

/// A folder that can't be read and a broken link are errors, here or on reading: either may hide a shard.
fn matches(folder: &Path, pattern: &Path) -> Result<Vec<PathBuf>> {
    let pattern = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let mut files = Vec::new();
    for entry in glob::glob_with(&pattern.to_string_lossy(), AS_IN_A_SHELL).into_iter().flatten() {
        let path = entry.map_err(|error| Error::Read { path: error.path().into(), cause: error.into() })?;
        if !path.is_dir() {
            files.push(path);
        }
    }
    Ok(files)
}

fn in_folder(path: &Path, split: &str) -> Result<SplitFiles> {
    // `glob` drops a leading `./`, so the folder is given without one.
    let folder = path.strip_prefix(".").unwrap_or(path);
    let mut files = matches(folder, Path::new("**/*"))?;
    files.retain(|file| !is_left_over(file));
    let within: Vec<PathBuf> =
        files.iter().filter_map(|file| Some(file.strip_prefix(folder).ok()?.into())).collect();

    let mut found = SplitFiles::choose(within.clone(), split);
    // A folder that isn't divided serves as held-out data too, as a single file does.
    if found.files.is_empty() && found.splits.is_empty() && SplitFiles::is_usual(split) {
        found = SplitFiles::choose(within, "train");
    }
    for file in &mut found.files {
        *file = path.join(&file);
    }
    for warning in &mut found.warnings {
        *warning = format!("{}: {warning}", path.display());
    }
    Ok(found)
}

/// `save_to_disk` lists its shards in state.json. Other Arrow files beside that are from earlier saves, or caches.
fn is_left_over(file: &Path) -> bool {
    let is_listed = || {
        let state: Value = serde_json::from_slice(&fs::read(file.with_file_name("state.json")).ok()?).ok()?;
        let name = file.file_name()?.to_str()?;
        Some(state["_data_files"].as_array()?.iter().any(|shard| shard["filename"] == name))
    };
    Format::of(file) == Some(Format::Arrow) && is_listed() == Some(false)
}
