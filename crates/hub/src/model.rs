//! Models and adapters from the hub.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pistar_data::Tokenizer;
use pistar_model::{AdapterConfig, Checkpoint, Config};

use crate::error::{Error, Result};
use crate::listing::stays_inside;
use crate::progress::Listener;
use crate::repository::Repository;
use crate::snapshot::Snapshot;

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Weights,
    TokenizerOnly,
}

/// A model's files other than its weights. Most are optional. Stored fingerprints depend on their order.
pub fn small_model_files() -> impl Iterator<Item = &'static str> {
    [CONFIG, "generation_config.json", AdapterConfig::FILE, AdapterConfig::REWARD_FILE]
        .into_iter()
        .chain(Tokenizer::FILES.iter().copied())
}

/// The cached copy, if it has all that is needed.
pub fn cached_model(repository: &Repository, needs: Needs) -> Option<PathBuf> {
    let folder = repository.cached()?;
    let has = |file: &str| folder.join(file).is_file();
    let has_weights =
        has(WEIGHTS) || shards(&folder).is_ok_and(|shards| shards.iter().all(|shard| has(shard)));
    let is_complete = if has(AdapterConfig::FILE) {
        has(AdapterConfig::WEIGHTS_FILE)
    } else {
        has(CONFIG)
            && Tokenizer::VOCABULARY_FILES.into_iter().any(has)
            && (has_weights || needs != Needs::Weights)
    };
    is_complete.then_some(folder)
}

/// Gives the model's folder in the cache. A model that can't be used is refused before its weights are fetched.
pub fn download_model(repository: &Repository, needs: Needs, listener: Listener) -> Result<PathBuf> {
    let snapshot = Snapshot::list(repository, listener)?;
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
    for file in small_model_files().filter(|file| has(file)) {
        snapshot.fetch(file)?;
    }
    // The weights come last, so a copy that has them is complete.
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
    snapshot.finish()
}

fn shards(folder: &Path) -> Result<BTreeSet<String>> {
    let shards = Checkpoint::shards(folder)?;
    if shards.iter().all(|shard| stays_inside(shard)) {
        Ok(shards)
    } else {
        Err(Error::DamagedIndex { path: folder.join(INDEX) })
    }
}
