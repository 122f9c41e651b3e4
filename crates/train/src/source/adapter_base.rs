//! Finding an adapter's base model, even in a project that has moved, and making sure of its weights.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use pistar_hub::{Kind, Needs, Repository};
use pistar_model::{AdapterConfig, Checkpoint};
use serde_json::Value;

use super::locate::locate;
use crate::disk::fingerprint;
use crate::events::Observers;
use crate::folder::Record;

const CONFIG: &str = "config.json";

/// A model's full weights, and their folder.
pub(super) struct Base {
    pub folder: PathBuf,
    pub checkpoint: Checkpoint,
}

impl Base {
    /// `name` led to `folder` from `start`. Adapters call a hub model by its name, so that they work on another machine.
    pub fn open(name: &str, folder: PathBuf, start: &Path) -> Result<Self> {
        let mut checkpoint = Checkpoint::open(&folder)?;
        if Repository::named(Kind::Model, name).is_some() && !start.join(name).is_dir() {
            checkpoint.base_name = name.into();
        }
        Ok(Self { folder, checkpoint })
    }

    /// The base of the adapter in `folder`.
    pub fn of_adapter(adapter: &AdapterConfig, folder: &Path, observers: &Observers) -> Result<Self> {
        let Some(expected) = adapter.base_fingerprint() else {
            let base =
                Self::open(&adapter.base, locate_base(adapter, folder, Needs::Weights, observers)?, here())?;
            base.warn_unless_as_in_run(folder, observers)?;
            return Ok(base);
        };
        let is_expected =
            |base: &Self| base.checkpoint.base_fingerprint().is_ok_and(|found| found == expected);
        let named = locate(&adapter.base, here(), Needs::Weights, observers);
        let named = named.and_then(|found| Self::open(&adapter.base, found, here()));
        if named.as_ref().is_ok_and(is_expected) {
            return named;
        }

        let moved = moved_places(&adapter.base, folder);
        // An adapter may be kept within its base's folder, which may have been renamed.
        let real_folder = folder.canonicalize()?;
        let places = moved.iter().map(PathBuf::as_path).chain(real_folder.ancestors());
        let mut candidates = places.filter_map(|place| Self::open(&adapter.base, place.into(), here()).ok());
        if let Some(base) = candidates.find(is_expected) {
            return Ok(base);
        }
        let changed = match (named, moved.first()) {
            (Ok(_), _) => adapter.base.clone(),
            (Err(_), Some(place)) => place.display().to_string(),
            (Err(error), None) => return Err(error),
        };
        bail!(
            "the weights in {changed} are not those that the adapter was trained on\n\
             hint: restore them, or name their folder in {}; to use the adapter on other weights, delete {}",
            folder.join(AdapterConfig::FILE).display(),
            folder.join(AdapterConfig::BASE_FILE).display()
        )
    }

    /// The first release gave adapters no fingerprint, but the record of their run has one of its model's files.
    fn warn_unless_as_in_run(&self, adapter: &Path, observers: &Observers) -> Result<()> {
        let Ok(Some(record)) = Record::read(adapter) else { return Ok(()) };
        let start = record.settings.get("model").and_then(Value::as_str);
        let Some((start, expected)) = start.zip(record.fingerprints.get("model")) else { return Ok(()) };
        // A run that started from another adapter has that one's files in its fingerprint.
        let last_word =
            |name: &str| name.trim_end_matches('/').rsplit(['/', '\\', ':']).next().map(String::from);
        let name = &self.checkpoint.base_name;
        if last_word(start) == last_word(name)
            && fingerprint(&model_files(&[&self.folder], &self.checkpoint))? != *expected
        {
            observers.warn(format_args!(
                "the files of {name} have changed since the adapter {} was trained on it",
                adapter.display()
            ));
        }
        Ok(())
    }
}

/// The small files in `folders`, then the weights. Stored fingerprints depend on this order.
pub(super) fn model_files(folders: &[&PathBuf], checkpoint: &Checkpoint) -> Vec<PathBuf> {
    let small =
        folders.iter().flat_map(|folder| pistar_hub::small_model_files().map(|name| folder.join(name)));
    small.filter(|path| path.is_file()).chain(checkpoint.files().iter().cloned()).collect()
}

/// The folder of the base model of the adapter in `folder`, going by names alone.
pub(super) fn locate_base(
    adapter: &AdapterConfig,
    folder: &Path,
    needs: Needs,
    observers: &Observers,
) -> Result<PathBuf> {
    locate(&adapter.base, here(), needs, observers).or_else(|error| {
        let place = moved_places(&adapter.base, folder).into_iter().next().ok_or(error)?;
        observers.warn(format_args!(
            "{} is gone, so {} is taken for the base model of the adapter {}",
            adapter.base,
            place.display(),
            folder.display()
        ));
        Ok(place)
    })
}

/// PEFT takes a relative path from the working folder.
fn here() -> &'static Path {
    Path::new("")
}

/// The models that could be `base` if it has moved along with the adapter: those at an end of its path, taken from
/// a folder above the adapter. Those that match more of the path come first, and then the nearer ones.
fn moved_places(base: &str, adapter: &Path) -> Vec<PathBuf> {
    let base = Path::new(base);
    let (true, Ok(adapter)) = (base.has_root(), adapter.canonicalize()) else { return Vec::new() };
    let mut places = Vec::new();
    for skipped in 1..base.components().count() {
        let end: PathBuf = base.components().skip(skipped).collect();
        places.extend(adapter.ancestors().skip(1).map(|above| above.join(&end)));
    }
    places.retain(|place| place != base && place.join(CONFIG).is_file());
    places
}
