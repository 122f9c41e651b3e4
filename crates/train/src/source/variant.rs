//! Opening a model at the revision, and with the chat template, that the settings ask for.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use pistar_data::{ChatTemplate, Tokenizer, TokenizerChanges};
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
        let model = self.open_with_any_turn_end(name, scope, observers)?;
        if model.tokenizer_changes.template.is_some() {
            model.tokenizer.require_turn_end()?;
        }
        Ok(model)
    }

    /// A template that only writes prompts needn't end the assistant's turn with a token of the model's.
    pub fn open_with_any_turn_end(
        &self,
        name: &str,
        scope: &Scope,
        observers: &Observers,
    ) -> Result<ModelFiles> {
        let mut model = ModelFiles::open(&self.revised(name, scope), scope, observers)?;
        model.checkpoint.load_in_4bit = self.load_in_4bit;
        let changes = self.changes_after(&model.tokenizer_changes, scope, observers)?;
        if changes != model.tokenizer_changes {
            model.tokenizer = Arc::new(load_tokenizer(&model.folder, &model.base_folder, &changes)?);
            model.tokenizer_changes = changes;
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
        let changes = self.changes_after(&TokenizerChanges::default(), scope, observers)?;
        let tokenizer = load_tokenizer(&folder, &base, &changes)?;
        if changes.template.is_some() {
            tokenizer.require_turn_end()?;
        }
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

    /// `earlier` are those of a stage whose model this one starts from.
    fn changes_after(
        &self,
        earlier: &TokenizerChanges,
        scope: &Scope,
        observers: &Observers,
    ) -> Result<TokenizerChanges> {
        Ok(TokenizerChanges {
            template: self.template_source(scope, observers)?.or(earlier.template.clone()),
            end_token: self.eos_token.clone().or(earlier.end_token.clone()),
        })
    }

    fn template_source(&self, scope: &Scope, observers: &Observers) -> Result<Option<String>> {
        let Some(name) = &self.chat_template else { return Ok(None) };
        if let Some((_, source)) = ChatTemplate::BUILT_IN.iter().find(|(known, _)| known == name) {
            return Ok(Some((*source).into()));
        }
        if name.contains("{{") || name.contains("{%") {
            return Ok(Some(name.clone()));
        }
        let path = scope.base.join(name);
        let is_file =
            path.is_file() || Path::new(name).extension().is_some_and(|extension| extension == "jinja");
        let path =
            if is_file { Ok(path) } else { locate(name, &scope.base, Needs::TokenizerOnly, observers) };
        let path = path.context(
            "[[chat_template]] is not `plain`, `chatml`, `smollm2-tools`, a file, a model or a template",
        )?;
        Ok(Some(Tokenizer::template_source(&path)?))
    }
}
