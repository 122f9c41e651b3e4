//! Data sets from the hub: the files of one config and split.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use pistar_data::{files_of_split, matches_pattern};
use serde::Deserialize;

use super::{Listing, Repository};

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

/// In the cache, to which they are downloaded if need be.
pub fn files(repository: &Repository, config: Option<&str>, split: &str) -> Result<Vec<PathBuf>> {
    if let Some((folder, listing)) = repository.cached_listing()
        && let Ok(names) = choose(&repository.name, &listing, config, split)
        && names.iter().all(|name| folder.join(name).is_file())
    {
        return Ok(names.iter().map(|name| folder.join(name)).collect());
    }
    let snapshot = repository.list()?;
    let names = choose(&repository.name, &snapshot.listing, config, split)?;
    names.iter().try_for_each(|name| snapshot.fetch(name))?;
    snapshot.keep_listing()?;
    let folder = snapshot.finish()?;
    Ok(names.iter().map(|name| folder.join(name)).collect())
}

fn choose(name: &str, listing: &Listing, wanted: Option<&str>, split: &str) -> Result<Vec<String>> {
    let configs = Vec::<Config>::deserialize(&listing.card["configs"]).unwrap_or_default();
    let is_wanted = |config: &&Config| match wanted {
        Some(wanted) => config.config_name == wanted,
        None => config.default == Some(true) || config.config_name == "default" || configs.len() == 1,
    };
    let config = configs.iter().find(is_wanted);
    if config.is_none() && !configs.is_empty() {
        let names = Vec::from_iter(configs.iter().map(|config| config.config_name.as_str()));
        bail!("{name} has the configs {}\nhint: choose one with --dataset-config", names.join(", "));
    }

    // With no card, a config is a folder.
    let folder =
        config.map_or(wanted.filter(|&wanted| wanted != "default"), |config| config.data_dir.as_deref());
    let prefix = folder.map(|folder| format!("{}/", folder.trim_end_matches('/'))).unwrap_or_default();
    let within = listing.files().filter_map(|file| file.strip_prefix(&prefix));
    let (mut splits, mut patterns) = (Vec::new(), Vec::new());
    for entry in config.and_then(|config| config.data_files.as_ref()).map_or(&[][..], OneOrMore::all) {
        let (own, paths) = match entry {
            Entry::Training(path) => ("train", std::slice::from_ref(path)),
            Entry::OfSplit { split, path } => (split.as_str(), path.all()),
        };
        splits.push(own);
        patterns.extend(paths.iter().filter(|_| own == split));
    }
    let mut files: Vec<String> = if splits.is_empty() {
        files_of_split(within.map(PathBuf::from).collect(), split)
            .iter()
            .map(|file| file.to_string_lossy().into())
            .collect()
    } else {
        let is_chosen = |file: &&str| {
            patterns.iter().any(|pattern| matches_pattern(pattern.trim_start_matches("./"), file))
        };
        within.filter(is_chosen).map(String::from).collect()
    };
    splits.dedup();
    let known =
        if splits.is_empty() { String::new() } else { format!("; its splits are {}", splits.join(", ")) };
    ensure!(
        !files.is_empty(),
        "{name} has no data files of the split `{split}`{known}\n\
         hint: choose with --dataset-config, and --dataset-train-split or --dataset-test-split"
    );
    files.sort();
    Ok(files.into_iter().map(|file| prefix.clone() + &file).collect())
}
