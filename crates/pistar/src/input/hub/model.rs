//! Models and adapters from the hub.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use pistar_data::Tokenizer;
use pistar_model::{AdapterConfig, Checkpoint, Config};

use super::{Repository, stays_inside};

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Weights,
    TokenizerOnly,
}

/// A model's files other than its weights. Most are optional.
pub fn small_files() -> impl Iterator<Item = &'static str> {
    [CONFIG, "generation_config.json", AdapterConfig::FILE, AdapterConfig::REWARD_FILE]
        .into_iter()
        .chain(Tokenizer::FILES.iter().copied())
}

/// The cached copy, if it has all that is needed.
pub fn cached(repository: &Repository, needs: Needs) -> Option<PathBuf> {
    let folder = repository.cached()?;
    let has = |file: &str| folder.join(file).is_file();
    let has_weights =
        has(WEIGHTS) || shards(&folder).is_ok_and(|shards| shards.iter().all(|shard| has(shard)));
    let is_complete = match has(AdapterConfig::FILE) {
        true => has(AdapterConfig::WEIGHTS_FILE),
        false => {
            has(CONFIG)
                && Tokenizer::VOCABULARY_FILES.into_iter().any(has)
                && (has_weights || needs != Needs::Weights)
        }
    };
    is_complete.then_some(folder)
}

pub fn download(repository: &Repository, needs: Needs) -> Result<PathBuf> {
    let snapshot = repository.list()?;
    let (folder, has, fetch) =
        (&snapshot.folder, |file: &str| snapshot.has(file), |file: &str| snapshot.fetch(file));
    let lacks = |file| {
        format!("{} has no {file}\nhint: save the model to a folder with transformers", repository.name)
    };

    let is_adapter = has(AdapterConfig::FILE);
    if is_adapter {
        fetch(AdapterConfig::FILE)?;
        AdapterConfig::read(folder)?;
        ensure!(has(AdapterConfig::WEIGHTS_FILE), lacks(AdapterConfig::WEIGHTS_FILE));
    } else {
        ensure!(has(CONFIG), lacks(CONFIG));
        fetch(CONFIG)?;
        ensure!(Tokenizer::VOCABULARY_FILES.into_iter().any(has), lacks(Tokenizer::VOCABULARY_FILES[0]));
        if needs == Needs::Weights {
            Config::read(folder)?;
            ensure!(has(WEIGHTS) || has(INDEX), lacks("safetensors weights"));
        }
    }
    small_files().filter(|file| has(file)).try_for_each(fetch)?;
    // The weights come last, so a copy that has them is complete.
    match needs {
        _ if is_adapter => fetch(AdapterConfig::WEIGHTS_FILE)?,
        Needs::TokenizerOnly => {}
        Needs::Weights if has(WEIGHTS) => fetch(WEIGHTS)?,
        Needs::Weights => {
            fetch(INDEX)?;
            shards(folder)?.iter().try_for_each(|shard| fetch(shard))?;
        }
    }
    snapshot.finish()
}

fn shards(folder: &Path) -> Result<BTreeSet<String>> {
    let shards = Checkpoint::shards(folder)?;
    ensure!(shards.iter().all(|shard| stays_inside(shard)), "{} is damaged", folder.join(INDEX).display());
    Ok(shards)
}
