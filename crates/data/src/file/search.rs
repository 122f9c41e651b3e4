//! Which files a folder, a pattern or a data set's listing means.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::format::Format;
use crate::{Error, Result};

/// Each split's usual names.
const SPLITS: [&[&str]; 3] = [
    &["train", "training"],
    &["validation", "valid", "val", "dev"],
    &["test", "testing", "eval", "evaluation"],
];
/// Files that lie beside data and look like it.
const NOT_DATA: [&str; 7] =
    ["readme", "license", "requirements", "dataset_info", "dataset_infos", "dataset_dict", "state"];
const AS_IN_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

pub fn is_data_file(name: &Path) -> bool {
    Format::of(name).is_some()
}

fn is_pattern(name: &Path) -> bool {
    name.to_str().is_some_and(|name| name.contains(['*', '?', '[']))
}

pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    Pattern::new(pattern).is_ok_and(|pattern| pattern.matches_with(name, AS_IN_A_SHELL))
}

/// The file itself, a folder's files of that split, or a pattern's matches: at least one, in order. `name` is
/// relative to `base`.
pub fn data_files(base: &Path, name: &Path, split: &str) -> Result<Vec<PathBuf>> {
    let path = base.join(name);
    let matches = |folder: &Path, pattern: &Path| -> Vec<PathBuf> {
        let pattern = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(pattern);
        let found =
            glob::glob_with(&pattern.to_string_lossy(), AS_IN_A_SHELL).into_iter().flatten().flatten();
        found.filter(|path| path.is_file()).collect()
    };
    let files = if path.is_dir() {
        // `glob` drops a leading `./`, so the folder is given without one.
        let folder = path.strip_prefix(".").unwrap_or(&path);
        let within = matches(folder, Path::new("**/*"))
            .into_iter()
            .filter_map(|file| Some(file.strip_prefix(folder).ok()?.into()));
        files_of_split(within.collect(), split).into_iter().map(|file| path.join(file)).collect()
    } else if !path.exists() && is_pattern(name) {
        matches(base, name)
    } else {
        vec![path.clone()]
    };
    if files.is_empty() { Err(Error::NoFiles { path, split: split.into() }) } else { Ok(files) }
}

/// Of some relative paths, the data files that have the split's name as a word. Where none has one of the usual
/// splits, it is the files that name no split.
pub fn files_of_split(mut files: Vec<PathBuf>, split: &str) -> Vec<PathBuf> {
    let words = |text: &str| format!(" {} ", text.to_lowercase().replace(|c: char| !c.is_alphabetic(), " "));
    let has_any = |file: &Path, names: &[&str]| {
        names.iter().any(|name| words(&file.to_string_lossy()).contains(&words(name)))
    };
    let is_data = |file: &PathBuf| {
        let stem = file.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        Format::of(file).is_some() && !NOT_DATA.contains(&stem.as_str())
    };
    files.retain(is_data);
    // Beside files of rows, a text file is a note.
    if files.iter().any(|file| Format::of(file) != Some(Format::Text)) {
        files.retain(|file| Format::of(file) != Some(Format::Text));
    }
    files.sort();

    let alone = [split];
    let names = SPLITS.into_iter().find(|names| names.contains(&split)).unwrap_or(&alone);
    let (named, others): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| has_any(file, names));
    if !named.is_empty() || !SPLITS.contains(&names) {
        return named;
    }
    others.into_iter().filter(|file| !SPLITS.iter().any(|names| has_any(file, names))).collect()
}
