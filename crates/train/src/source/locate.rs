//! From a model's name to its folder.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use pistar_hub::{Kind, Needs, Repository};

use crate::events::Observers;

/// The model's folder: a local one relative to `base`, or one in the hub's cache, downloaded if need be.
pub(super) fn locate(name: &str, base: &Path, needs: Needs, observers: &Observers) -> Result<PathBuf> {
    ensure!(!name.is_empty(), "a model's name is empty\nhint: give a folder or a hub name");
    let path = base.join(name);
    if path.is_dir() {
        return Ok(path);
    }
    let shown = path.display();
    ensure!(!path.exists(), "{shown} is a file, not a model\nhint: give the folder that holds config.json");
    let check = "check the path, or give a hub name such as distilbert/distilgpt2";
    let Some(repository) = Repository::named(Kind::Model, name) else {
        bail!("there is no folder {shown}\nhint: {check}")
    };
    if let Some(folder) = pistar_hub::cached_model(&repository, needs) {
        return Ok(folder);
    }
    ensure!(
        !repository.owner_is_a_folder_in(base),
        "there is no folder {shown}\nhint: check the path; for a hub model, work where no folder has its owner's name"
    );
    Ok(pistar_hub::download_model(&repository, needs, &|news| observers.download(news))?)
}
