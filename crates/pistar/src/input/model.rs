//! From a model's name to its checked files.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use pistar_data::{Row, Tokenizer};
use pistar_methods::Token;
use pistar_model::{Checkpoint, HeadKind};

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
        let checkpoint = Checkpoint::open(&folder)?;
        let head = future_head.unwrap_or(match checkpoint.config.head {
            HeadKind::Language => Head::Language,
            HeadKind::Classifier { labels } => Head::Classifier { labels },
        });
        let tokenizer = Arc::new(Tokenizer::load(&folder)?);
        Ok(Self {
            name: name.into(),
            folder,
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

    /// All that the model's behaviour depends on.
    pub fn files(&self) -> Vec<PathBuf> {
        let small = hub::small_files().map(|name| self.folder.join(name)).filter(|path| path.is_file());
        small.chain(self.checkpoint.files().iter().cloned()).collect()
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let architecture = &self.checkpoint.config.architecture;
        let millions = architecture.parameters() as f64 / 1e6;
        write!(
            f,
            "{}: {}, {millions:.1}M parameters, context {}",
            self.name,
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
