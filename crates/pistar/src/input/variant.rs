//! Which version of the model is meant, and with which chat template.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use pistar_data::{ChatTemplate, Tokenizer};
use pistar_model::{AdapterConfig, Config};
use serde::Serialize;

use super::hub::model::Needs;
use super::model::{has_tokenizer, locate};
use super::{Model, Scope};

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Model")]
pub struct Variant {
    /// The branch, tag or commit of a hub --model; any hub name may also end in @REVISION [default: main]
    #[arg(long, alias = "revision", value_name = "NAME")]
    model_revision: Option<String>,
    /// A chat template to use and save: `plain`, `chatml`, a .jinja file or another model [default: the model's]
    #[arg(long, alias = "chat-template-path", value_name = "TEMPLATE")]
    chat_template: Option<String>,
}

impl Variant {
    pub fn open(&self, name: &str, scope: &Scope) -> Result<Model> {
        let mut model = Model::open(&self.revised(name, scope), scope)?;
        if let Some(source) = self.template_source(scope)? {
            model.tokenizer =
                Arc::new(Tokenizer::load_with_template(model.tokenizer_folder(), source.clone())?);
            model.given_template = Some(source);
        }
        Ok(model)
    }

    /// With the model's context, where pistar knows its architecture.
    pub fn tokenizer_alone(&self, name: &str, scope: &Scope) -> Result<(Tokenizer, Option<usize>)> {
        let folder = locate(&self.revised(name, scope), scope, Needs::TokenizerOnly)?;
        let base = AdapterConfig::read(&folder)?
            .map(|adapter| locate(&adapter.base, &Scope::default(), Needs::TokenizerOnly));
        let base = base.transpose()?.unwrap_or_else(|| folder.clone());
        let own = if has_tokenizer(&folder) { &folder } else { &base };
        let tokenizer = match self.template_source(scope)? {
            Some(source) => Tokenizer::load_with_template(own, source)?,
            None => Tokenizer::load(own)?,
        };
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

    fn template_source(&self, scope: &Scope) -> Result<Option<String>> {
        let Some(name) = &self.chat_template else { return Ok(None) };
        if let Some((_, source)) = ChatTemplate::BUILT_IN.iter().find(|(known, _)| known == name) {
            return Ok(Some((*source).into()));
        }
        let path = scope.base.join(name);
        let is_file =
            path.is_file() || Path::new(name).extension().is_some_and(|extension| extension == "jinja");
        let path = if is_file { Ok(path) } else { locate(name, scope, Needs::TokenizerOnly) };
        let path = path.context("--chat-template is not `plain`, `chatml`, a file or a model")?;
        Ok(Some(Tokenizer::template_source(&path)?))
    }
}
