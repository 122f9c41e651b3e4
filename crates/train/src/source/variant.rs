//! Opening a model at the revision, and with the chat template, that the settings ask for.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use pistar_data::{ChatTemplate, Tokenizer};
use pistar_hub::Needs;
use pistar_model::{AdapterConfig, Config};

use super::adapter_base::locate_base;
use super::locate::locate;
use super::model::{ModelFiles, load_tokenizer};
use super::scope::Scope;
use crate::config::ModelVariant;
use crate::events::Observers;

impl ModelVariant {
    pub fn open(&self, name: &str, scope: &Scope, observers: &Observers) -> Result<ModelFiles> {
        let mut model = ModelFiles::open(&self.revised(name, scope), scope, observers)?;
        if let Some(source) = self.template_source(scope, observers)? {
            model.tokenizer =
                Arc::new(load_tokenizer(&model.folder, &model.base_folder, Some(source.clone()))?);
            model.given_template = Some(source);
        }
        Ok(model)
    }

    /// Needs no weights. Also gives the model's context, where pistar knows its architecture.
    pub fn tokenizer_alone(
        &self,
        name: &str,
        scope: &Scope,
        observers: &Observers,
    ) -> Result<(Tokenizer, Option<usize>)> {
        let folder = locate(&self.revised(name, scope), &scope.base, Needs::TokenizerOnly, observers)?;
        let base = AdapterConfig::read(&folder)?
            .map(|adapter| locate_base(&adapter, &folder, Needs::TokenizerOnly, observers));
        let base = base.transpose()?.unwrap_or_else(|| folder.clone());
        let tokenizer = load_tokenizer(&folder, &base, self.template_source(scope, observers)?)?;
        Ok((tokenizer, Config::read(&base).ok().map(|config| config.architecture.context)))
    }

    /// A folder or an earlier stage has no revisions.
    fn revised(&self, name: &str, scope: &Scope) -> String {
        let is_on_hub = !name.contains(['@', ':']) && !scope.base.join(name).exists();
        match self.model_revision.as_deref().filter(|&revision| is_on_hub && revision != "main") {
            Some(revision) => format!("{name}@{revision}"),
            None => name.into(),
        }
    }

    fn template_source(&self, scope: &Scope, observers: &Observers) -> Result<Option<String>> {
        let Some(name) = &self.chat_template else { return Ok(None) };
        if let Some((_, source)) = ChatTemplate::BUILT_IN.iter().find(|(known, _)| known == name) {
            return Ok(Some((*source).into()));
        }
        let path = scope.base.join(name);
        let is_file =
            path.is_file() || Path::new(name).extension().is_some_and(|extension| extension == "jinja");
        let path =
            if is_file { Ok(path) } else { locate(name, &scope.base, Needs::TokenizerOnly, observers) };
        let path = path.context("[[chat_template]] is not `plain`, `chatml`, a file or a model")?;
        Ok(Some(Tokenizer::template_source(&path)?))
    }
}
