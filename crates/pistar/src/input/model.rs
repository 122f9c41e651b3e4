//! From a model's name to its checked files.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use pistar_data::{Row, Tokenizer};
use pistar_methods::Token;
use pistar_model::memory::{Footprint, Output};
use pistar_model::{AdapterConfig, Checkpoint, HeadKind, Role};

use super::hub;

/// What names refer to. The default is a command's: the working folder, and no stages.
#[derive(Clone, Default)]
pub struct Scope {
    /// What relative paths start from.
    pub base: PathBuf,
    pub stages: BTreeMap<String, Earlier>,
}

/// An earlier stage of a recipe.
#[derive(Clone)]
pub enum Earlier {
    Finished(PathBuf),
    /// Its model will have the tokenizer and the shape of the one in `origin`, which stands in for it.
    Pending {
        origin: PathBuf,
        head: Head,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Head {
    Language,
    Classifier { labels: usize },
}

impl Head {
    pub const SCORE: Self = Self::Classifier { labels: 1 };
}

/// A model on disk whose files are sound. None of its weights has been read.
pub struct Model {
    pub name: String,
    pub folder: PathBuf,
    /// Of the full weights: the same folder, unless that holds an adapter.
    pub base_folder: PathBuf,
    pub checkpoint: Checkpoint,
    pub tokenizer: Arc<Tokenizer>,
    pub head: Head,
    /// For a stage that is yet to run.
    pub is_stand_in: bool,
}

impl Model {
    pub fn open(name: &str, scope: &Scope) -> Result<Self> {
        let (folder, future_head) = match name.strip_prefix("stage:").map(|stage| scope.stages.get(stage)) {
            None => (locate(name, scope)?, None),
            Some(Some(Earlier::Finished(folder))) => (folder.clone(), None),
            Some(Some(Earlier::Pending { origin, head })) => (origin.clone(), Some(*head)),
            Some(None) => {
                let earlier = Vec::from_iter(scope.stages.keys().map(|stage| format!("stage:{stage}")));
                let choices = [earlier, vec!["a folder or a hub name".into()]].concat().join(", ");
                bail!("`{name}` is not an earlier stage of a recipe\nhint: give {choices}");
            }
        };
        let (checkpoint, base_folder) = match AdapterConfig::read(&folder)? {
            None => (open_base(name, &folder, scope)?, folder.clone()),
            Some(adapter) => {
                // PEFT takes a relative path from the working folder.
                let base = locate(&adapter.base, &Scope::default());
                let base = base.with_context(|| format!("the base model of the adapter {name}"))?;
                (open_base(&adapter.base, &base, &Scope::default())?.with_adapter(adapter)?, base)
            }
        };
        let head = future_head.unwrap_or(match checkpoint.config.head {
            HeadKind::Language => Head::Language,
            HeadKind::Classifier { labels } => Head::Classifier { labels },
        });
        let has_own_tokenizer = folder.join(Tokenizer::FILES[0]).exists();
        let tokenizer = Arc::new(Tokenizer::load(if has_own_tokenizer { &folder } else { &base_folder })?);
        Ok(Self {
            name: name.into(),
            folder,
            base_folder,
            checkpoint,
            tokenizer,
            head,
            is_stand_in: future_head.is_some(),
        })
    }

    pub fn for_language(self) -> Result<Self> {
        ensure!(
            self.head == Head::Language,
            "{} is a reward model or another classifier, so it can't predict text\n\
             hint: give a language model here, and a reward model as --reward",
            self.name
        );
        Ok(self)
    }

    pub fn for_reward(self) -> Result<Self> {
        let what = match self.head {
            Head::SCORE => return Ok(self),
            Head::Language => "a language model".into(),
            Head::Classifier { labels } => format!("a classifier with {labels} labels"),
        };
        bail!(
            "{} is {what}, and a reward model gives one score\nhint: train one with `pistar reward`",
            self.name
        )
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

    /// What the model needs when it is loaded alone.
    pub fn footprint(&self, role: Role, output: Output, longest: usize) -> Result<Footprint> {
        let mut footprint = Footprint::default();
        footprint.add(&self.checkpoint, role, None, output, longest.min(self.context()))?;
        Ok(footprint)
    }

    /// All that the model's behaviour depends on.
    pub fn files(&self) -> Vec<PathBuf> {
        let folders =
            [&self.folder].into_iter().chain(self.checkpoint.has_adapter().then_some(&self.base_folder));
        let small = folders.flat_map(|folder| hub::small_files().map(|name| folder.join(name)));
        small.filter(|path| path.is_file()).chain(self.checkpoint.files().iter().cloned()).collect()
    }
}

/// Adapters call a hub model by its name, so that they work on another machine.
fn open_base(name: &str, folder: &Path, scope: &Scope) -> Result<Checkpoint> {
    let mut checkpoint = Checkpoint::open(folder)?;
    if hub::is_name(name) && !scope.base.join(name).is_dir() {
        checkpoint.base_name = name.into();
    }
    Ok(checkpoint)
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let architecture = &self.checkpoint.config.architecture;
        let millions = architecture.parameters() as f64 / 1e6;
        write!(
            f,
            "{}: {}{}, {millions:.1}M parameters, context {}",
            self.name,
            if self.checkpoint.has_adapter() { "an adapter on " } else { "" },
            architecture.family,
            self.context()
        )
    }
}

fn locate(name: &str, scope: &Scope) -> Result<PathBuf> {
    ensure!(!name.is_empty(), "a model's name is empty\nhint: give a folder or a hub name");
    let path = scope.base.join(name);
    if path.is_dir() {
        return Ok(path);
    }
    let shown = path.display();
    ensure!(!path.exists(), "{shown} is a file, not a model\nhint: give the folder that holds config.json");
    let check = "check the path, or give a hub name such as distilbert/distilgpt2";
    ensure!(hub::is_name(name), "there is no folder {shown}\nhint: {check}");
    if let Some(folder) = hub::cached(name) {
        return Ok(folder);
    }
    // `runs/sfr` has the form of a hub name, but beside a folder called `runs` it is a slip of the finger.
    if let Some((owner, _)) = name.split_once('/').filter(|(owner, _)| scope.base.join(owner).is_dir()) {
        bail!(
            "there is no folder {shown}\nhint: check the path; for a hub model, work where there is no folder {owner}"
        );
    }
    hub::download(name)
}
