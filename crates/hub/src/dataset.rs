//! Data sets from the hub: the files of one config and split.

use std::path::{Path, PathBuf};

use pistar_data::{SplitFiles, matches_pattern};
use serde::Deserialize;

use crate::cache::Cache;
use crate::error::{Error, Result};
use crate::listing::Listing;
use crate::progress::{Download, Listener};
use crate::repository::Repository;
use crate::snapshot::Snapshot;

/// An entry of `configs` in the data set's card.
#[derive(Deserialize)]
struct Config {
    config_name: String,
    data_files: Option<OneOrMore<Entry>>,
    data_dir: Option<String>,
    default: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Entry {
    Training(String),
    OfSplit { split: String, path: OneOrMore<String> },
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OneOrMore<T> {
    More(Vec<T>),
    One(T),
}

impl<T> OneOrMore<T> {
    fn all(&self) -> &[T] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::More(more) => more,
        }
    }
}

impl Entry {
    fn split(&self) -> &str {
        match self {
            Self::Training(_) => "train",
            Self::OfSplit { split, .. } => split,
        }
    }

    fn matches(&self, file: &str) -> bool {
        let patterns = match self {
            Self::Training(path) => std::slice::from_ref(path),
            Self::OfSplit { path, .. } => path.all(),
        };
        patterns.iter().any(|pattern| matches_pattern(pattern.trim_start_matches("./"), file))
    }
}

/// The files are in the cache, to which they are downloaded if need be.
///
/// `split` is a plain name. For one that a user typed, call this through [`pistar_data::Split::select`].
pub fn dataset_files(
    repository: &Repository,
    config: Option<&str>,
    split: &str,
    listener: Listener,
) -> Result<Vec<PathBuf>> {
    pistar_data::Split::require_plain(split)?;
    // All splits come from one commit: a later one may have moved rows from one split to another.
    let cache = Cache::of(repository);
    let commit = cache.commit().filter(|commit| cache.listing(commit).is_some());
    Snapshot::fill(repository, commit.as_deref(), listener, |snapshot| {
        let choice = choose_files(&repository.name, &snapshot.listing, config, split)?;
        for file in &choice.files {
            pistar_data::require_supported_format(file)?;
        }
        for file in &choice.files {
            snapshot.fetch(&file.to_string_lossy())?;
        }
        for warning in choice.warnings {
            listener(Download::Warning(format!("{}: {warning}", repository.name)));
        }
        Ok(choice.files.iter().map(|file| snapshot.folder.join(file)).collect())
    })
}

/// `None` if the card has no configs.
fn choose_config(name: &str, listing: &Listing, wanted: Option<&str>) -> Result<Option<Config>> {
    let mut configs = Vec::<Config>::deserialize(&listing.card["configs"]).unwrap_or_default();
    let is_wanted = |config: &Config| match wanted {
        Some(wanted) => config.config_name == wanted,
        None => config.default == Some(true) || config.config_name == "default" || configs.len() == 1,
    };
    match configs.iter().position(is_wanted) {
        Some(index) => Ok(Some(configs.swap_remove(index))),
        None if configs.is_empty() => Ok(None),
        None => {
            let configs = configs.into_iter().map(|config| config.config_name).collect();
            Err(Error::NoConfig { name: name.into(), configs })
        }
    }
}

fn choose_files(name: &str, listing: &Listing, wanted: Option<&str>, split: &str) -> Result<SplitFiles> {
    let config = choose_config(name, listing, wanted)?;
    let folder = match &config {
        Some(config) => config.data_dir.as_deref(),
        // With no card, a config is a folder.
        None => wanted.filter(|&wanted| wanted != "default"),
    };
    let prefix = folder.map(|folder| format!("{}/", folder.trim_end_matches('/'))).unwrap_or_default();
    let within = listing.files().filter_map(|file| file.strip_prefix(&prefix));
    let entries = config.as_ref().and_then(|config| config.data_files.as_ref());
    let entries = entries.map_or(&[][..], OneOrMore::all);

    let mut choice = if entries.is_empty() {
        SplitFiles::choose(within.map(PathBuf::from).collect(), split)
    } else {
        let is_chosen =
            |file: &&str| entries.iter().any(|entry| entry.split() == split && entry.matches(file));
        let mut files: Vec<&str> = within.filter(is_chosen).collect();
        files.sort();
        let mut splits: Vec<String> = entries.iter().map(|entry| entry.split().into()).collect();
        splits.dedup();
        SplitFiles { files: files.into_iter().map(PathBuf::from).collect(), splits, warnings: Vec::new() }
    };
    if choice.files.is_empty() {
        return Err(Error::NoSplit { name: name.into(), split: split.into(), splits: choice.splits });
    }
    for file in &mut choice.files {
        *file = Path::new(&prefix).join(&file);
    }
    Ok(choice)
}
