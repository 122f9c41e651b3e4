//! Finds the inputs of a stage that doesn't train, and takes their fingerprints. No weight is loaded.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use pistar_train::config::{DatasetSettings, ModelVariant};
use pistar_train::reward::RewardSet;
use pistar_train::source::{ModelFiles, Rows, Usage};

use crate::inference::inputs;
use crate::machine::Workspace;

pub struct Inputs<'a> {
    pub workspace: &'a Workspace,
    /// By the setting that names the input. One that an earlier stage is yet to make has none.
    pub fingerprints: BTreeMap<String, String>,
}

impl Inputs<'_> {
    pub fn data(&mut self, name: &Path, usage: Usage, reading: &DatasetSettings) -> Result<Rows> {
        let dataset = inputs::dataset(name, usage, reading, self.workspace)?;
        let rows = dataset.read()?;
        let is_written = !self.workspace.scope.has_pending_rows(name);
        self.add("data", is_written.then(|| dataset.fingerprint(&rows)).transpose()?);
        Ok(rows)
    }

    pub fn model(&mut self, setting: &str, name: &str, variant: &ModelVariant) -> Result<ModelFiles> {
        let model = variant.open(name, &self.workspace.scope, &self.workspace.observers)?;
        self.add(setting, model.fingerprint()?);
        Ok(model)
    }

    pub fn rewards(&mut self, setting: &str, rewards: &RewardSet) -> Result<()> {
        self.add(setting, rewards.fingerprint()?);
        Ok(())
    }

    fn add(&mut self, setting: &str, fingerprint: Option<String>) {
        self.fingerprints.extend(fingerprint.map(|hash| (setting.into(), hash)));
    }
}
