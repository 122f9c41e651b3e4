//! From a model's name to its checked files.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use pistar_data::{Row, Tokenizer, TokenizerChanges};
use pistar_hub::Needs;
use pistar_methods::Token;
use pistar_model::{AdapterConfig, Checkpoint, Head};

use super::adapter_base::{Base, model_files};
use super::locate::locate;
use super::scope::{EarlierStage, Origin, STAGE_PREFIX, Scope};
use crate::disk;
use crate::events::Observers;
use crate::wording::counted;

/// A model on disk whose files are sound. None of its weights has been loaded.
pub struct ModelFiles {
    pub name: String,
    pub folder: PathBuf,
    /// Of the full weights: the same folder, unless that holds an adapter.
    pub base_folder: PathBuf,
    pub checkpoint: Checkpoint,
    pub tokenizer: Arc<Tokenizer>,
    pub tokenizer_changes: TokenizerChanges,
    pub head: Head,
    /// Whether it only stands in for the model of a stage that is yet to run.
    pub is_stand_in: bool,
}

impl ModelFiles {
    /// `name` is a folder, a hub name, or `stage:NAME`.
    pub fn open(name: &str, scope: &Scope, observers: &Observers) -> Result<Self> {
        let as_it_is = |folder| (Origin { folder, ..Origin::default() }, None);
        let (Origin { folder, tokenizer_changes }, future_head) = match name
            .strip_prefix(STAGE_PREFIX)
            .map(|stage| scope.stages.get(stage))
        {
            None => as_it_is(locate(name, &scope.base, Needs::Weights, observers)?),
            Some(Some(EarlierStage::Finished(folder))) => as_it_is(folder.clone()),
            Some(Some(EarlierStage::Pending { origin, head })) => (origin.clone(), Some(*head)),
            Some(None) => {
                let earlier: String = scope.stages.keys().map(|stage| format!("stage:{stage}, ")).collect();
                bail!(
                    "`{name}` is not an earlier stage that trains a model\nhint: give {earlier}a folder or a hub name"
                );
            }
        };
        let (checkpoint, base_folder) = match AdapterConfig::read(&folder)? {
            None => (Base::open(name, folder.clone(), &scope.base)?.checkpoint, folder.clone()),
            Some(adapter) => {
                let base = Base::of_adapter(&adapter, &folder, observers);
                let base = base.with_context(|| format!("the base model of the adapter {name}"))?;
                (base.checkpoint.with_adapter(adapter)?, base.folder)
            }
        };
        let head = future_head.unwrap_or(checkpoint.config.head);
        let tokenizer = Arc::new(load_tokenizer(&folder, &base_folder, &tokenizer_changes)?);
        let model = Self {
            name: name.into(),
            folder,
            base_folder,
            checkpoint,
            tokenizer,
            tokenizer_changes,
            head,
            is_stand_in: future_head.is_some(),
        };
        if !model.is_stand_in {
            model.warn_of_surprises(observers);
        }
        Ok(model)
    }

    /// Says where the folder holds other weights than the model has, or than its config describes.
    fn warn_of_surprises(&self, observers: &Observers) {
        let name = &self.name;
        let checkpoint = &self.checkpoint;
        if checkpoint.contradicts_its_tie() {
            observers.warn(format_args!(
                "{name} has an output head that differs from its embedding, so the two are not tied, whatever \
                 `tie_word_embeddings` says"
            ));
        }
        if let unused @ [first, ..] = &checkpoint.unused_tensors()[..] {
            observers.warn(format_args!(
                "{name} holds weights that the model in its config.json has no place for, such as `{first}` ({} in \
                 all); they are neither used nor saved",
                counted(unused.len(), "tensor")
            ));
        }
        let is_own_base = self.folder.canonicalize().ok() == self.base_folder.canonicalize().ok();
        if !is_own_base && Checkpoint::has_full_weights(&self.folder) {
            observers.warn(format_args!(
                "{name} holds both an adapter and a whole model; the adapter is used, on {}. To use the whole \
                 model, move {} out of the folder",
                checkpoint.base_name,
                AdapterConfig::FILE
            ));
        }
    }

    pub fn require_language_model(&self) -> Result<()> {
        ensure!(
            self.head == Head::Language,
            "{} is a reward model or another classifier, so it can't predict text\n\
             hint: give a language model here, and a reward model as [[reward]]",
            self.name
        );
        Ok(())
    }

    /// Refuses a reference whose probabilities can't be compared with this model's.
    pub fn require_same_tokens(&self, reference: &Self) -> Result<()> {
        ensure!(
            reference.tokenizer.agrees_with(&self.tokenizer) && reference.vocabulary() == self.vocabulary(),
            "{} and {} have different tokens, so there is no KL between them\n\
             hint: give the model that the policy was trained from",
            self.name,
            reference.name
        );
        Ok(())
    }

    pub fn vocabulary(&self) -> usize {
        self.checkpoint.config.architecture.vocabulary
    }

    pub fn context(&self) -> usize {
        self.checkpoint.config.architecture.context
    }

    pub fn end_tokens(&self) -> Vec<Token> {
        let mut tokens = self.checkpoint.config.end_tokens.clone();
        let own = self.tokenizer.end_tokens().iter();
        tokens.extend(own.filter(|token| !self.checkpoint.config.end_tokens.contains(token)));
        tokens
    }

    pub fn check_tokens(&self, tokens: &[Token], row: &Row) -> Result<()> {
        let Some(&id) = tokens.iter().find(|&&id| id as usize >= self.vocabulary()) else { return Ok(()) };
        bail!(
            "{}: the token {:?} has id {id}, past the vocabulary of {}, which has {} tokens\n\
             hint: give the model its own tokenizer, or resize its embeddings",
            row.source(),
            self.tokenizer.decode_all(&[id]),
            self.name,
            self.vocabulary()
        )
    }

    /// The name on the hub of its full weights, if that is where they came from.
    pub fn hub_name(&self) -> Option<&str> {
        Some(self.checkpoint.base_name.as_str()).filter(|name| !Path::new(name).is_absolute())
    }

    /// Tells whether the model has changed. A stand-in has none.
    pub fn fingerprint(&self) -> Result<Option<String>> {
        (!self.is_stand_in).then(|| disk::fingerprint(&self.files())).transpose()
    }

    /// All that the model's behaviour depends on.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut folders = vec![&self.folder];
        folders.extend(self.checkpoint.has_adapter().then_some(&self.base_folder));
        model_files(&folders, &self.checkpoint)
    }
}

impl fmt::Display for ModelFiles {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let architecture = &self.checkpoint.config.architecture;
        let millions = architecture.parameters() as f64 / 1e6;
        write!(
            f,
            "{}: {}{}, {millions:.1}M parameters{}, context {}",
            self.name,
            if self.checkpoint.has_adapter() { "an adapter on " } else { "" },
            architecture.model_type(),
            if self.checkpoint.is_in_4bit() { " in four bits" } else { "" },
            self.context()
        )
    }
}

/// The folder's own tokenizer, or else its base model's.
pub(super) fn load_tokenizer(
    folder: &Path,
    base_folder: &Path,
    changes: &TokenizerChanges,
) -> Result<Tokenizer> {
    let source = if has_tokenizer(folder) { folder } else { base_folder };
    Ok(Tokenizer::load_changed(source, changes)?)
}

fn has_tokenizer(folder: &Path) -> bool {
    Tokenizer::VOCABULARY_FILES.iter().any(|file| folder.join(file).exists())
}
