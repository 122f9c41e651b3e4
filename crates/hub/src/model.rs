//! Models and adapters from the hub.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pistar_data::Tokenizer;
use pistar_model::{AdapterConfig, Checkpoint, Config, PROCESSOR_FILES};
use serde_json::Value;

use crate::cache::Cache;
use crate::error::{Error, Result};
use crate::listing::stays_inside;
use crate::progress::{Download, Listener};
use crate::repository::Repository;
use crate::snapshot::Snapshot;

const CONFIG: &str = "config.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const CHAT_TEMPLATE: &str = "chat_template.jinja";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Weights,
    TokenizerOnly,
}

/// A model's files other than its weights. Most are optional. Stored fingerprints depend on their order.
pub fn small_model_files() -> impl Iterator<Item = &'static str> {
    [
        CONFIG,
        "generation_config.json",
        AdapterConfig::FILE,
        AdapterConfig::REWARD_FILE,
        AdapterConfig::BASE_FILE,
    ]
    .into_iter()
    .chain(Tokenizer::FILES.iter().copied())
}

/// The cached copy, if it is known to have all that is needed.
pub fn cached_model(repository: &Repository, needs: Needs) -> Option<PathBuf> {
    let cache = Cache::of(repository);
    let commit = cache.commit()?;
    let folder = cache.snapshot(&commit);
    let has = |file: &str| folder.join(file).is_file();
    let has_small_files = match cache.listing(&commit) {
        Some(listing) => small_model_files().all(|file| has(file) || !listing.has(file)),
        // Another program made this copy, and may have fetched only some kinds of file.
        None => {
            let is_settled = |file: &str| has(file) || cache.is_known_to_be_absent(&commit, file);
            is_settled(TOKENIZER_CONFIG) && (is_settled(CHAT_TEMPLATE) || config_has_chat_template(&folder))
        }
    };
    (has_small_files && can_be_loaded(&folder, needs)).then_some(folder)
}

/// Gives the model's folder in the cache. A copy that lacks only small files is completed from its own commit.
pub fn download_model(repository: &Repository, needs: Needs, listener: Listener) -> Result<PathBuf> {
    let cache = Cache::of(repository);
    let commit = cache
        .commit()
        .filter(|commit| cache.listing(commit).is_some() || can_be_loaded(&cache.snapshot(commit), needs));
    let outcome = Snapshot::fill(repository, commit.as_deref(), listener, |snapshot| {
        fetch_model(repository, snapshot, needs)?;
        Ok(snapshot.folder.clone())
    });
    match (outcome, commit) {
        (Err(error), Some(commit)) if error.is_unanswered() && cache.listing(&commit).is_none() => {
            listener(Download::Warning(format!(
                "the cached copy of {} may lack files such as its chat template, and the hub couldn't be asked",
                repository.name
            )));
            Ok(cache.snapshot(&commit))
        }
        (outcome, _) => outcome,
    }
}

fn can_be_loaded(folder: &Path, needs: Needs) -> bool {
    let has = |file: &str| folder.join(file).is_file();
    if has(AdapterConfig::FILE) {
        return has(AdapterConfig::WEIGHTS_FILE);
    }
    let has_weights =
        has(WEIGHTS) || shards(folder).is_ok_and(|shards| shards.iter().all(|shard| has(shard)));
    has(CONFIG)
        && Tokenizer::VOCABULARY_FILES.into_iter().any(has)
        && (has_weights || needs != Needs::Weights)
}

fn config_has_chat_template(folder: &Path) -> bool {
    let bytes = fs::read(folder.join(TOKENIZER_CONFIG)).unwrap_or_default();
    serde_json::from_slice::<Value>(&bytes).is_ok_and(|config| !config["chat_template"].is_null())
}

/// A model that can't be used is refused before its weights are fetched.
fn fetch_model(repository: &Repository, snapshot: &Snapshot, needs: Needs) -> Result<()> {
    let has = |file: &str| snapshot.listing.has(file);
    let require = |is_there: bool, file: &'static str| {
        if is_there { Ok(()) } else { Err(Error::MissingFile { name: repository.name.clone(), file }) }
    };

    let is_adapter = has(AdapterConfig::FILE);
    if is_adapter {
        snapshot.fetch(AdapterConfig::FILE)?;
        AdapterConfig::read(&snapshot.folder)?;
        require(has(AdapterConfig::WEIGHTS_FILE), AdapterConfig::WEIGHTS_FILE)?;
    } else {
        require(has(CONFIG), CONFIG)?;
        snapshot.fetch(CONFIG)?;
        require(Tokenizer::VOCABULARY_FILES.into_iter().any(has), Tokenizer::VOCABULARY_FILES[0])?;
        if needs == Needs::Weights {
            Config::read(&snapshot.folder)?;
            require(has(WEIGHTS) || has(INDEX), "safetensors weights")?;
        }
    }
    for file in small_model_files().chain(PROCESSOR_FILES).filter(|file| has(file)) {
        snapshot.fetch(file)?;
    }
    match needs {
        _ if is_adapter => snapshot.fetch(AdapterConfig::WEIGHTS_FILE)?,
        Needs::TokenizerOnly => {}
        Needs::Weights if has(WEIGHTS) => snapshot.fetch(WEIGHTS)?,
        Needs::Weights => {
            snapshot.fetch(INDEX)?;
            for shard in shards(&snapshot.folder)? {
                snapshot.fetch(&shard)?;
            }
        }
    }
    Ok(())
}

fn shards(folder: &Path) -> Result<BTreeSet<String>> {
    let shards = Checkpoint::shards(folder)?;
    if shards.iter().all(|shard| stays_inside(shard)) {
        Ok(shards)
    } else {
        Err(Error::DamagedIndex { path: folder.join(INDEX) })
    }
}
