//! Keeps a recipe's recipe.json and report.html up to date. Of several ranks, only the first writes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use pistar_train::Stopped;
use pistar_train::folder::Status;
use pistar_train::wording::with_keys;

use crate::launcher;
use crate::manifest::Manifest;
use crate::pages::{Refresher, report};

pub struct Progress {
    folder: PathBuf,
    manifest: Manifest,
    refresher: Option<Refresher>,
}

impl Progress {
    pub fn begin(folder: &Path, manifest: Manifest) -> Result<Self> {
        let mut progress = Self { folder: folder.into(), manifest, refresher: None };
        if launcher::follower().is_none() {
            progress.manifest.write(folder)?;
            let folder = progress.folder.clone();
            progress.refresher =
                Some(Refresher::start(move |interval| report::write_for_recipe(&folder, interval)));
        }
        Ok(progress)
    }

    pub fn finish_stage(&mut self) -> Result<()> {
        self.manifest.finished += 1;
        self.write()
    }

    /// Passes the recipe's outcome on, once the report shows it.
    pub fn end(mut self, outcome: Result<()>) -> Result<()> {
        self.manifest.status = match &outcome {
            Ok(()) => Status::Finished,
            Err(error) if error.is::<Stopped>() => Status::Stopped,
            Err(error) => {
                self.manifest.error = Some(with_keys(format_args!("{error:#}")));
                Status::Failed
            }
        };
        let written = self.write();
        outcome.and(written)
    }

    fn write(&self) -> Result<()> {
        let Some(refresher) = &self.refresher else { return Ok(()) };
        self.manifest.write(&self.folder)?;
        refresher.refresh();
        Ok(())
    }
}
